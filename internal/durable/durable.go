// Package durable puts files in place all at once, and so that they outlast a power cut.
package durable

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// SyncDir makes a directory's entries durable, which syncing their files does not.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Write makes path a file of mode 0600 that holds what fill writes. If fill
// fails, path stays as it was. A process that dies meanwhile leaves a file beside
// it, named a dot, the same name and some digits.
func Write(path string, fill func(io.Writer) error) error {
	dir := filepath.Dir(path)
	file, err := renameio.NewPendingFile(path, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(dir))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // it has nothing to do once the file is in place
	if err := fill(file); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return SyncDir(dir)
}

// WriteFile is Write for bytes at hand.
func WriteFile(path string, data []byte) error {
	return Write(path, func(w io.Writer) error { _, err := w.Write(data); return err })
}
