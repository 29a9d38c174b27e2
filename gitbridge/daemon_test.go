package gitbridge

import (
	"net"
	"os/exec"
	"testing"
)

func TestGitDaemon(t *testing.T) {
	w := newProject(t)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	w.ok(err)
	defer listener.Close()
	go func() {
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			socket, _ := conn.File() // without it, the client fails
			daemon := exec.Command("git", "daemon", "--inetd", "--log-destination=none", "--export-all", "--enable=receive-pack", "--base-path="+w.dir)
			daemon.Env, daemon.Stdin, daemon.Stdout = w.env("home"), socket, socket
			go func() { _, _, _ = daemon.Run(), socket.Close(), conn.Close() }()
		}
	}()
	url := "git://" + listener.Addr().String()
	w.roundTrip(url + "/remote.git")
	w.equal("files", w.remote("ls-tree --name-only work | xargs"), "a.txt b.txt new")
	w.refuses(PublishOptions{Remote: url + "/missing.git"}, ErrPermission, "not exported")
}
