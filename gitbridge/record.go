package gitbridge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/sandmount/sandmount/gitbridge/internal/remote"
)

// A Store keeps one small record about a workspace where the sandbox cannot change it.
type Store interface {
	// Load returns what was last saved, or nil.
	Load(ctx context.Context) ([]byte, error)
	Save(ctx context.Context, record []byte) error
}

const recordVersion = 1

// A record holds every choice that must not be the sandbox's.
type record struct {
	Version int `json:"version"`
	// Remote and PushRemote are origin's url and pushurl, before any rewrite.
	Remote     string `json:"remote,omitempty"`
	PushRemote string `json:"push_remote,omitempty"`
	// Source is the user's clone that was seeded, whose configuration applies to the workspace.
	Source string `json:"source,omitempty"`
	// Base is the branch that work is to be merged into, for as long as the remote has it.
	Base string `json:"base,omitempty"`
	// Branches are where work was last published, by branchKey.
	Branches map[string]rememberedBranch `json:"branches,omitempty"`
}

type rememberedBranch struct {
	Name string `json:"name"`
	// Base is set if the user chose one.
	Base string `json:"base,omitempty"`
	// Claim is the commit for which the name was made up, until that publish has finished.
	Claim string `json:"claim,omitempty"`
}

// branchKey tells apart the lines of work of a repository. A sandbox has one
// for each remote, whatever its agent checks out; a plain clone, one for each
// local branch as well.
func (b *Bridge) branchKey(address, localRef string) string {
	if b.clone != "" {
		return remote.Redact(address) + " " + localRef
	}
	return remote.Redact(address)
}

func (b *Bridge) load(ctx context.Context) (*record, error) {
	data, err := b.opts.Store.Load(ctx)
	if err != nil {
		return nil, fmt.Errorf("load git record: %w", err)
	}
	rec := &record{Version: recordVersion, Branches: map[string]rememberedBranch{}}
	if len(data) > 0 {
		if err := json.Unmarshal(data, rec); err != nil {
			return nil, fmt.Errorf("decode git record: %w", err)
		}
	}
	if rec.Version != recordVersion {
		return nil, fmt.Errorf("the git record has version %d, which this sandmount cannot read; upgrade it", rec.Version)
	}
	if b.clone != "" {
		origin, err := readClone(ctx, b.opts.Env, b.clone)
		if err != nil {
			return nil, err
		}
		if rec.Base = origin.base; origin.url != "" {
			rec.Remote, rec.PushRemote = origin.url, origin.pushURL
		}
	}
	return rec, nil
}

func (b *Bridge) save(ctx context.Context, rec *record) error {
	data, err := json.Marshal(rec)
	if err == nil {
		err = b.opts.Store.Save(ctx, data)
	}
	if err != nil {
		return fmt.Errorf("save git record: %w", err)
	}
	return nil
}

// FileStore is a Store in the file at this path, which only the user can read.
type FileStore string

// Load implements Store.
func (path FileStore) Load(context.Context) ([]byte, error) {
	data, err := os.ReadFile(string(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// Save implements Store. It replaces the file atomically.
func (path FileStore) Save(_ context.Context, record []byte) error {
	dir := filepath.Dir(string(path))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, ".record-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(record)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), string(path))
}

type memoryStore struct {
	mu     sync.Mutex
	record []byte
}

func (s *memoryStore) Load(context.Context) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.record, nil
}

func (s *memoryStore) Save(_ context.Context, record []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record = record
	return nil
}
