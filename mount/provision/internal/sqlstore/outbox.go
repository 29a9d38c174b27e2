package sqlstore

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/sandmount/sandmount/mount/provision"
)

// Enqueue implements provision.Store.
func (s *Store) Enqueue(ctx context.Context, r provision.Reclaim) error { return enqueue(ctx, s.db, r) }

func enqueue(ctx context.Context, db execer, r provision.Reclaim) error {
	holder, err := json.Marshal(r.Holder)
	if err != nil {
		return err
	}
	// An error may quote any bytes, and PostgreSQL's text takes only UTF-8 without NUL.
	lastError := strings.ToValidUTF8(strings.ReplaceAll(r.LastError, "\x00", ""), "\uFFFD")
	_, err = db.ExecContext(ctx, `INSERT INTO sandmount_reclaims VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
		ON CONFLICT (provider, sandbox) DO UPDATE SET
			instance = COALESCE(NULLIF(excluded.instance, ''), sandmount_reclaims.instance),
			drive = COALESCE(NULLIF(excluded.drive, ''), sandmount_reclaims.drive),
			attempts = excluded.attempts, last_attempt_at = excluded.last_attempt_at, last_error = excluded.last_error`,
		r.Provider, r.SandboxID, r.Instance, r.Drive, ID(r.Holder), string(holder),
		toMicros(r.RecordedAt), r.Attempts, toMicros(r.LastAttemptAt), lastError)
	return err
}

// Dequeue implements provision.Store.
func (s *Store) Dequeue(ctx context.Context, r provision.Reclaim) error {
	_, err := s.db.ExecContext(ctx, `DELETE FROM sandmount_reclaims WHERE provider = $1 AND sandbox = $2`, r.Provider, r.SandboxID)
	return err
}

// Reclaims implements provision.Store.
func (s *Store) Reclaims(ctx context.Context, h provision.Holder, limit int) ([]provision.Reclaim, error) {
	where := `holder_id = $1`
	if h.IsZero() {
		where = `holder_id <> $1`
	}
	rows, err := s.db.QueryContext(ctx, `SELECT provider, sandbox, instance, drive, holder, recorded_at, attempts, last_attempt_at, last_error
		FROM sandmount_reclaims WHERE `+where+` ORDER BY last_attempt_at, recorded_at LIMIT $2`, ID(h), limit)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var entries []provision.Reclaim
	for rows.Next() {
		var r provision.Reclaim
		var holder []byte
		var recorded, attempted int64
		if err := rows.Scan(&r.Provider, &r.SandboxID, &r.Instance, &r.Drive, &holder, &recorded, &r.Attempts, &attempted, &r.LastError); err != nil {
			return nil, err
		}
		if err := json.Unmarshal(holder, &r.Holder); err != nil {
			return nil, fmt.Errorf("decode an entry of the outbox: %w", err)
		}
		r.RecordedAt, r.LastAttemptAt = fromMicros(recorded), fromMicros(attempted)
		entries = append(entries, r)
	}
	return entries, rows.Err()
}

// The zero time is a negative number of microseconds that fits, so it needs no special case.
func toMicros(t time.Time) int64   { return t.UnixMicro() }
func fromMicros(n int64) time.Time { return time.UnixMicro(n).UTC() }
