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

// The operations that [Client.Do] takes, as pointers. docs/protocol.md describes them.
type (
	// Op is any operation.
	Op = wire.Op
	// Result answers one operation.
	Result = wire.Result

	// Stat gives a file's attributes.
	Stat = wire.Stat
	// Lookup gives what one name in a directory leads to.
	Lookup = wire.Lookup
	// List gives all the entries of a directory.
	List = wire.List
	// Walk lists a subtree, within a budget.
	Walk = wire.Walk
	// Open opens a handle, and gives the file's attributes and first bytes.
	Open = wire.Open
	// Read gives a range of bytes.
	Read = wire.Read
	// Seek finds the next data or hole.
	Seek = wire.Seek
	// Xattrs gives a file's extended attributes.
	Xattrs = wire.Xattrs
	// StatFS gives the file system's size and free space.
	StatFS = wire.StatFS
	// Create makes or opens a regular file.
	Create = wire.Create
	// Make makes a directory, a symbolic link or a special file.
	Make = wire.Make
	// Link makes a hard link.
	Link = wire.Link
	// Remove removes a name.
	Remove = wire.Remove
	// Rename moves a name, or exchanges two.
	Rename = wire.Rename
	// SetAttr changes a mode, an owner, a size or times.
	SetAttr = wire.SetAttr
	// Write writes at an offset, or appends.
	Write = wire.Write
	// Allocate reserves space, or punches a hole.
	Allocate = wire.Allocate
	// Copy copies bytes between two files, inside the sandbox.
	Copy = wire.Copy
	// SetXattr sets or removes an extended attribute.
	SetXattr = wire.SetXattr
	// Fsync puts a file on the sandbox's disk.
	Fsync = wire.Fsync
	// Close closes a handle.
	Close = wire.Close
	// Lock takes or releases a flock or fcntl lock.
	Lock = wire.Lock
	// TestLock finds a lock that stands in the way.
	TestLock = wire.TestLock
	// Sync brings the change stream up to date.
	Sync = wire.Sync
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
