// Package place keeps files by name in a directory, or under a prefix in S3-compatible object storage.
// It knows nothing of what the files hold.
package place

import (
	"context"
	"io"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/katacron/katacron/proto"
)

// Place holds backups and the files that go with them. A name has no slash in it.
type Place interface {
	// Put stores what fill writes, whole or not at all, in place of any file of that name.
	// A slow server slows fill down.
	Put(ctx context.Context, name string, fill func(io.Writer) error) error
	// Open returns a file and its size. If there is no such file, the error matches fs.ErrNotExist.
	Open(ctx context.Context, name string) (io.ReadCloser, int64, error)
	// List returns the files that lie directly in the place. If that is a directory which no Put has
	// made yet, the error matches fs.ErrNotExist.
	List(ctx context.Context) ([]File, error)
	// Remove removes a file, if it is there.
	Remove(ctx context.Context, name string) error
	// RemoveUnfinished removes what is left of each Put whose process died, if its name matches.
	RemoveUnfinished(ctx context.Context, matches func(name string) bool) error
	// Path spells a file's location as OfFile reads it.
	Path(name string) string
	// Endpoint is the URL of the object storage, and is empty for a directory.
	Endpoint() string
	// String spells the place's location as New reads it.
	String() string
}

// File is one file in a place.
type File struct {
	Name  string
	Bytes int64
}

// Options says how object storage is reached. A directory ignores them.
type Options struct {
	// Endpoint is the server's URL. The default is EndpointFromEnv, and without that Amazon's.
	Endpoint string
	// StallTimeout is how long a connection may move no byte. The default is a minute.
	StallTimeout time.Duration
}

const s3Scheme = "s3://"

// IsS3 reports whether a location is in object storage.
func IsS3(location string) bool { return strings.HasPrefix(location, s3Scheme) }

// New returns the place at a directory's path or at s3://bucket/prefix. It does not look there yet.
func New(location string, opts Options) (Place, error) {
	if IsS3(location) {
		return newBucket(location, opts)
	}
	if err := checkLocal(location); err != nil {
		return nil, err
	}
	return directory(location), nil
}

// OfFile returns the place in which the file at a path or at s3://bucket/path lies, and its name there.
func OfFile(location string, opts Options) (Place, string, error) {
	if !IsS3(location) {
		if err := checkLocal(location); err != nil {
			return nil, "", err
		}
		return directory(filepath.Dir(location)), filepath.Base(location), nil
	}
	_, key, err := splitS3(location)
	if err != nil {
		return nil, "", err
	}
	if key == "" || strings.HasSuffix(key, "/") {
		return nil, "", invalid("%s names no file", location).
			WithHint("add a name, as in %s/backup.jsonl.zst", strings.TrimSuffix(location, "/"))
	}
	nameStart := strings.LastIndex(location, "/") + 1
	parent, err := newBucket(location[:nameStart], opts)
	return parent, location[nameStart:], err
}

// Absolute returns a location that means the same in any working directory. It changes only a relative path.
func Absolute(location string) (string, error) {
	if location == "" || checkLocal(location) != nil {
		return location, nil
	}
	return filepath.Abs(location)
}

// ReadFile returns the start of a file, up to maxBytes. If there is no such file, the error matches fs.ErrNotExist.
func ReadFile(ctx context.Context, in Place, name string, maxBytes int64) ([]byte, error) {
	file, _, err := in.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxBytes))
}

// WriteFile is Put for bytes at hand.
func WriteFile(ctx context.Context, to Place, name string, data []byte) error {
	return to.Put(ctx, name, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// urlStart also matches a URL that has lost a slash or gained a space, and the host:/path of scp.
var urlStart = regexp.MustCompile(`^[^/]+:/|^(?i:s3):`)

// checkLocal refuses what the file system would take for a relative path, although nobody means it as one.
// Its errors do not repeat the location, which may hold a password.
func checkLocal(location string) error {
	switch {
	case urlStart.MatchString(location):
		return invalid("this is a URL, and the only kind that holds backups is s3://bucket/path, spelled just so").
			WithHint("give an S3 server's address in --s3-endpoint, or start a local path with / or ./")
	case location == "~" || strings.HasPrefix(location, "~/"):
		return invalid("only a shell knows what ~ stands for").WithHint("write the whole path")
	default:
		return nil
	}
}

func invalid(format string, args ...any) *proto.Error {
	return proto.Errorf(proto.CodeValidation, format, args...)
}
