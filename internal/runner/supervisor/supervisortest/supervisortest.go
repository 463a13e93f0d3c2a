// Package supervisortest cleans up after tests whose runs may outlive their runners.
package supervisortest

import (
	"context"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/proto"
)

// EndAll cancels the run of every supervisor whose files are under a directory, and waits for its end.
func EndAll(root string) {
	ctx, cancel := context.WithTimeout(context.Background(), 4*supervisor.TermGrace)
	defer cancel()
	var handles []*supervisor.Handle
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
		name, isControl := strings.CutSuffix(filepath.Base(path), ".control")
		if run, err := proto.ParseUID(name); err == nil && isControl && entry.Type() == fs.ModeNamedPipe {
			handles = append(handles, supervisor.Dir(filepath.Dir(path)).Adopt(run))
			handles[len(handles)-1].End(ctx, supervisor.Cancelled)
		}
		return nil
	})
	for _, h := range handles {
		h.Wait(ctx)
	}
}
