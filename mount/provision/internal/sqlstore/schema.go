package sqlstore

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
)

// migrations lists every change to the schema, in SQL that both databases take. A store's version
// is how many it has had. Entries are only ever added.
//
// A record is one JSON document; the columns beside it are those that a query needs.
func migrations() []string {
	return []string{`
		CREATE TABLE sandmount_identity (id TEXT NOT NULL, secret TEXT NOT NULL);
		CREATE TABLE sandmount_providers (name TEXT PRIMARY KEY);

		CREATE TABLE sandmount_holders (
			tenant TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL,
			version BIGINT NOT NULL,
			occupies BOOLEAN NOT NULL,
			host TEXT NOT NULL,
			record TEXT NOT NULL,
			PRIMARY KEY (tenant, kind, name));
		CREATE INDEX sandmount_holders_occupying ON sandmount_holders (tenant) WHERE occupies;
		CREATE INDEX sandmount_holders_host ON sandmount_holders (host) WHERE host <> '';

		CREATE TABLE sandmount_reclaims (
			provider TEXT NOT NULL, sandbox TEXT NOT NULL,
			instance TEXT NOT NULL, drive TEXT NOT NULL,
			holder_id TEXT NOT NULL, holder TEXT NOT NULL,
			recorded_at BIGINT NOT NULL,
			attempts INTEGER NOT NULL, last_attempt_at BIGINT NOT NULL, last_error TEXT NOT NULL,
			PRIMARY KEY (provider, sandbox));
		CREATE INDEX sandmount_reclaims_holder ON sandmount_reclaims (holder_id);
	`}
}

// Migrate brings the schema up to date. Any number of processes may call it at once.
func Migrate(ctx context.Context, s *Store) error { return s.migrate(ctx, migrations()) }

func (s *Store) migrate(ctx context.Context, steps []string) error {
	const current = `SELECT COALESCE(MAX(version), 0) FROM sandmount_migrations`
	var version int
	// The usual case takes no lock. Whatever else is wrong shows again below.
	if s.db.QueryRowContext(ctx, current).Scan(&version) == nil && version == len(steps) {
		return nil
	}
	return s.exclusively(ctx, "schema", func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS sandmount_migrations (version INTEGER PRIMARY KEY)`); err != nil {
			return err
		}
		if err := tx.QueryRowContext(ctx, current).Scan(&version); err != nil {
			return err
		}
		if version > len(steps) {
			return fmt.Errorf("its schema has version %d and this program knows only %d; upgrade sandmount", version, len(steps))
		}
		for i := version; i < len(steps); i++ {
			if _, err := tx.ExecContext(ctx, steps[i]); err != nil {
				return fmt.Errorf("migrate to version %d: %w", i+1, err)
			}
			if _, err := tx.ExecContext(ctx, `INSERT INTO sandmount_migrations VALUES ($1)`, i+1); err != nil {
				return err
			}
		}
		if version > 0 {
			return nil
		}
		_, err := tx.ExecContext(ctx, `INSERT INTO sandmount_identity VALUES ($1, $2)`, rand.Text(), rand.Text()+rand.Text())
		return err
	})
}
