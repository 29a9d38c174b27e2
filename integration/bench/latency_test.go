package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/sandmount/sandmount/internal/harness"
)

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// BenchmarkFreshness times a change in the sandbox until it shows on a warm mount, at 30 ms.
func BenchmarkFreshness(b *testing.B) {
	u := harness.NewUser(b)
	root := u.Dir("root")
	harness.WriteFile(b, root+"/edited", "")
	s := sandmount.open(b, u, root, far)
	watcher, err := fsnotify.NewBufferedWatcher(1024)
	harness.Check(b, err)
	defer watcher.Close()
	harness.Check(b, watcher.Add(s.dir))

	for _, kind := range []struct {
		name  string
		shows func(name, content string) bool
	}{
		{"event", func(name, _ string) bool {
			for len(watcher.Events) > 0 {
				if filepath.Base((<-watcher.Events).Name) == name {
					return true
				}
			}
			return false
		}},
		{"name", func(name, _ string) bool {
			_, err := os.Stat(filepath.Join(s.dir, name))
			return err == nil
		}},
		{"edited", func(name, content string) bool {
			got, _ := os.ReadFile(filepath.Join(s.dir, name))
			return string(got) == content
		}},
	} {
		var samples []time.Duration
		for i := range 51 {
			name, content := fmt.Sprint(kind.name, i), fmt.Sprint(i)
			if kind.name == "edited" {
				name = kind.name
			}
			s.mount.Sync()
			kind.shows(name, content) // to put the old state in the cache
			start := time.Now()
			harness.WriteFile(b, filepath.Join(root, name), content)
			for !kind.shows(name, content) {
				if time.Since(start) > harness.Patience {
					b.Fatalf("%s never showed", name)
				}
				time.Sleep(500 * time.Microsecond)
			}
			samples = append(samples, time.Since(start))
		}
		b.ReportMetric(milliseconds(median(samples)), kind.name+"-median-ms")
		b.ReportMetric(milliseconds(slices.Max(samples)), kind.name+"-worst-ms")
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkForeground times a call of one round trip on a narrow link that is
// idle, and that another process is filling.
func BenchmarkForeground(b *testing.B) {
	u := harness.NewUser(b)
	root := u.Dir("root")
	u.Sh(root, "mkdir calls; head -c 256M /dev/urandom > big")
	for _, load := range []struct{ name, script string }{
		{"idle", "sleep 600"},
		{"download", "cat big > /dev/null"},
		{"upload", "dd if=" + root + "/big of=copy bs=1M"},
	} {
		s := sandmount.open(b, u, root, narrow)
		bulk := u.Command("sh", "-c", load.script).In(s.dir).Start()
		time.Sleep(time.Second)
		var samples []time.Duration
		for i := 0; i < 21 && !bulk.Exited(); i++ {
			start := time.Now()
			harness.Check(b, os.Mkdir(fmt.Sprint(s.dir, "/calls/", load.name, i), 0o755))
			samples = append(samples, time.Since(start))
		}
		if len(samples) == 0 {
			b.Fatalf("%s ended early: %s", load.script, bulk.Stderr())
		}
		b.ReportMetric(milliseconds(median(samples)), load.name+"-ms")
		s.close()
		bulk.Kill()
	}
	b.ReportMetric(0, "ns/op")
}
