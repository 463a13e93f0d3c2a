package main

import (
	"os"
	"testing"
)

// disk is a directory whose room a test can take away and give back.
type disk struct {
	path string
	// mounted says that it is a file system of its own. Any other is filled by limiting the process that writes to it.
	mounted bool
}

func newDisk(t *testing.T, path string) *disk {
	t.Helper()
	if err := os.Mkdir(path, 0o700); err != nil {
		t.Fatal(err)
	}
	return &disk{path: path, mounted: mountDisk(t, path)}
}

// setFull leaves no room, or plenty.
func (d *disk) setFull(full bool, writer *process) error {
	if d.mounted {
		return resizeDisk(d.path, full)
	}
	return limitFiles(writer.cmd.Process.Pid, full)
}
