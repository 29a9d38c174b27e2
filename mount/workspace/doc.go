// Package workspace gives a holder a running sandbox with a seeded workspace,
// and a link to it that outlives the sandbox. It joins provision to gitbridge,
// and needs no FUSE.
//
// [Ensure] provisions and seeds. [Carrier] leads to the sandbox, and ensures it
// again if it dies. [GitStore] keeps what the git bridge remembers in the
// holder's record, where every replica finds it and the sandbox cannot change
// it. [Guard], as the core's hook, keeps unpublished work from being destroyed.
//
//	core, err := provision.New(ctx, provision.Config{Store: store, Providers: providers, Guard: workspace.Guard(git)})
//	result, err := workspace.Ensure(ctx, core, provision.Request{Holder: holder, Settings: settings}, opts)
//	carrier, err := workspace.Carrier(core, result.Record, opts)
//	client, err := sandboxclient.Connect(ctx, carrier, sandboxclient.Options{AcceptNewRoot: true})
//
// The package reads no environment variables.
package workspace
