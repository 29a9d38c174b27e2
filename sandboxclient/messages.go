package sandboxclient

import (
	"syscall"

	"github.com/sandmount/sandmount/internal/wire"
)

// Files and their attributes.
type (
	// File says which file an operation is about: by path, checked against an
	// identity, or by handle.
	File = wire.File
	// ID is a file's identity, which outlives its names.
	ID = wire.ID
	// Attr is what stat tells of a file.
	Attr = wire.Attr
	// Entry is a name in a directory.
	Entry = wire.Entry
	// Listing is some or all of a directory's entries.
	Listing = wire.Listing
	// Handle is an open file; see [Client.NewHandle].
	Handle = wire.Handle
	// Access is O_RDONLY, O_WRONLY or O_RDWR.
	Access = wire.Access
	// Owner is who a new file should belong to.
	Owner = wire.Owner
	// Xattr is an extended attribute.
	Xattr = wire.Xattr
	// Range is a lock on a range of bytes.
	Range = wire.Range
	// LockType is F_RDLCK, F_WRLCK or F_UNLCK.
	LockType = wire.LockType
	// Tenure is a stretch of time for which locks hold; see [Client.Tenure].
	Tenure = wire.Tenure
)

// The operations that [Client.Do] takes, as pointers. Each has a File, and does
// what the system call of its name does; docs/protocol.md describes them.
type (
	// Op is any operation.
	Op = wire.Op
	// Result answers one operation.
	Result = wire.Result

	Stat     = wire.Stat
	Lookup   = wire.Lookup
	List     = wire.List
	Walk     = wire.Walk
	Open     = wire.Open
	Read     = wire.Read
	Seek     = wire.Seek
	Xattrs   = wire.Xattrs
	StatFS   = wire.StatFS
	Create   = wire.Create
	Make     = wire.Make
	Link     = wire.Link
	Remove   = wire.Remove
	Rename   = wire.Rename
	SetAttr  = wire.SetAttr
	Write    = wire.Write
	Allocate = wire.Allocate
	Copy     = wire.Copy
	SetXattr = wire.SetXattr
	Fsync    = wire.Fsync
	Close    = wire.Close
	Lock     = wire.Lock
	TestLock = wire.TestLock
	Sync     = wire.Sync
)

// Values for the fields of operations.
const (
	ReadOnly  = wire.ReadOnly
	WriteOnly = wire.WriteOnly
	ReadWrite = wire.ReadWrite
	Unlocked  = wire.Unlocked
	// Now, as a time in a SetAttr, is the sandbox's time.
	Now = wire.Now
	// XattrPrefix starts the name of every extended attribute that is served.
	XattrPrefix = wire.XattrPrefix
)

// What [Client.Watch] delivers.
type (
	// Changes is a run of changes.
	Changes = wire.Changes
	// Change is one event, and what the name led to afterwards.
	Change = wire.Change
)

// The events of a [Change].
const (
	Created   = wire.Created
	Removed   = wire.Removed
	MovedAway = wire.MovedAway
	Moved     = wire.Moved
	Written   = wire.Written
	Closed    = wire.Closed
	Touched   = wire.Touched
	Noticed   = wire.Noticed
	Self      = wire.Self
	Rescan    = wire.Rescan
)

type (
	// Error is a structured failure: a code, a message and an errno.
	Error = wire.Error
	// Code names a kind of failure.
	Code = wire.Code
)

// The codes, for errors.Is.
const (
	ErrInvalidPath         = wire.CodeInvalidPath
	ErrNotFound            = wire.CodeNotFound
	ErrNotADirectory       = wire.CodeNotADirectory
	ErrIsADirectory        = wire.CodeIsADirectory
	ErrPermissionDenied    = wire.CodePermissionDenied
	ErrAlreadyExists       = wire.CodeAlreadyExists
	ErrTooLarge            = wire.CodeTooLarge
	ErrInvalidOffset       = wire.CodeInvalidOffset
	ErrInvalidPattern      = wire.CodeInvalidPattern
	ErrNotATextFile        = wire.CodeNotATextFile
	ErrStringNotFound      = wire.CodeStringNotFound
	ErrMultipleOccurrences = wire.CodeMultipleOccurrences
	ErrExecFailed          = wire.CodeExecFailed
	ErrNotEmpty            = wire.CodeNotEmpty
	ErrNoSpace             = wire.CodeNoSpace
	ErrStale               = wire.CodeStale
	ErrLocked              = wire.CodeLocked
	ErrLockLost            = wire.CodeLockLost
	ErrBusy                = wire.CodeBusy
	ErrUnauthorized        = wire.CodeUnauthorized
	ErrVersion             = wire.CodeVersion
	ErrProtocol            = wire.CodeProtocol
	ErrLimit               = wire.CodeLimit
	ErrWorkspaceGone       = wire.CodeWorkspaceGone
	ErrUnavailable         = wire.CodeUnavailable
	ErrUnanswered          = wire.CodeUnanswered
)

// Errno returns the errno that a file system should give for err: zero for nil,
// and EIO for whatever says nothing about the file itself.
func Errno(err error) syscall.Errno { return wire.ErrnoOf(err) }
