package provision_test

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/sandmount/sandmount/mount/provision"
)

// memoryStore lets the core be tested at every step without a disk. It passes the stores' suite.
type memoryStore struct {
	mu        sync.Mutex
	version   int64
	records   map[provision.Holder]provision.Record
	providers map[string]bool
	outbox    map[[2]string]provision.Reclaim
	locks     map[provision.Holder]bool
}

func newMemoryStore() *memoryStore {
	return &memoryStore{
		records: make(map[provision.Holder]provision.Record), providers: make(map[string]bool),
		outbox: make(map[[2]string]provision.Reclaim), locks: make(map[provision.Holder]bool),
	}
}

func (m *memoryStore) lock() func() {
	m.mu.Lock()
	return m.mu.Unlock
}

func (*memoryStore) Identity(context.Context) (id, secret string, err error) {
	return "memory", "a secret of more than thirty-two characters", nil
}

func (m *memoryStore) Get(_ context.Context, h provision.Holder) (*provision.Record, error) {
	defer m.lock()()
	if r, ok := m.records[h]; ok {
		return &r, nil
	}
	return nil, nil
}

func (m *memoryStore) find(match func(provision.Record) bool) []provision.Record {
	found := slices.DeleteFunc(slices.Collect(maps.Values(m.records)), func(r provision.Record) bool { return !match(r) })
	slices.SortFunc(found, func(x, y provision.Record) int {
		a, b := x.Holder, y.Holder
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Kind.Name, b.Kind.Name), cmp.Compare(a.Name, b.Name))
	})
	return found
}

func (m *memoryStore) List(_ context.Context, tenant string) ([]provision.Record, error) {
	defer m.lock()()
	return m.find(func(r provision.Record) bool { return tenant == "" || r.Holder.Tenant == tenant }), nil
}

func (m *memoryStore) Guests(_ context.Context, h provision.Holder) ([]provision.Record, error) {
	defer m.lock()()
	return m.find(func(r provision.Record) bool { return r.Host == h }), nil
}

func (m *memoryStore) Providers(context.Context) ([]string, error) {
	defer m.lock()()
	return slices.Sorted(maps.Keys(m.providers)), nil
}

func (m *memoryStore) Put(_ context.Context, r *provision.Record, limit int) error {
	defer m.lock()()
	if limit != provision.Unlimited && limit <= len(m.find(func(other provision.Record) bool {
		return other.Holder.Tenant == r.Holder.Tenant && other.Holder != r.Holder && other.Occupies()
	})) {
		return provision.ErrFull
	}
	if m.records[r.Holder].Version != r.Version {
		return provision.ErrStale
	}
	if r.Settings.Provider != "" {
		m.providers[r.Settings.Provider] = true
	}
	m.version++
	r.Version = m.version
	m.records[r.Holder] = *r
	return nil
}

func (m *memoryStore) Delete(_ context.Context, r *provision.Record, leftovers ...provision.Reclaim) error {
	defer m.lock()()
	if m.records[r.Holder].Version != r.Version {
		return provision.ErrStale
	}
	delete(m.records, r.Holder)
	for _, leftover := range leftovers {
		m.enqueue(leftover)
	}
	return nil
}

func (m *memoryStore) enqueue(r provision.Reclaim) {
	key := [2]string{r.Provider, r.SandboxID}
	if old, ok := m.outbox[key]; ok {
		r.RecordedAt, r.Instance, r.Drive = old.RecordedAt, cmp.Or(r.Instance, old.Instance), cmp.Or(r.Drive, old.Drive)
	}
	m.outbox[key] = r
}

func (m *memoryStore) Enqueue(_ context.Context, r provision.Reclaim) error {
	defer m.lock()()
	m.enqueue(r)
	return nil
}

func (m *memoryStore) Dequeue(_ context.Context, r provision.Reclaim) error {
	defer m.lock()()
	delete(m.outbox, [2]string{r.Provider, r.SandboxID})
	return nil
}

func (m *memoryStore) Reclaims(_ context.Context, h provision.Holder, limit int) ([]provision.Reclaim, error) {
	defer m.lock()()
	found := slices.DeleteFunc(slices.Collect(maps.Values(m.outbox)), func(r provision.Reclaim) bool { return !h.IsZero() && r.Holder != h })
	slices.SortFunc(found, func(a, b provision.Reclaim) int {
		return cmp.Or(a.LastAttemptAt.Compare(b.LastAttemptAt), a.RecordedAt.Compare(b.RecordedAt))
	})
	return found[:min(limit, len(found))], nil
}

func (m *memoryStore) TryLock(_ context.Context, h provision.Holder) (func(), error) {
	defer m.lock()()
	if m.locks[h] {
		return nil, provision.ErrLocked
	}
	m.locks[h] = true
	return func() {
		defer m.lock()()
		delete(m.locks, h)
	}, nil
}
