package backup

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// VerifyOptions says how a verification runs.
type VerifyOptions struct {
	// ScratchDir needs room for a second copy of the log; the default is the system's.
	ScratchDir string
}

// Verify checks every event against its hash, folds the log again, and compares
// the result with the projections. What it finds is in the result; an error
// means that it could not look.
func Verify(ctx context.Context, store *fold.Store, opts VerifyOptions) (result proto.Verification, err error) {
	err = withScratch(opts, func(log *eventlog.Log) error {
		scratch, err := fold.Open(ctx, log, fold.Options{Now: store.Now})
		if err != nil {
			return err
		}
		return store.View(func(v *fold.View) (err error) {
			defer v.ReadAhead()()
			if result.Events, err = v.CheckLog(); err != nil {
				return err
			}
			if result.Problems, err = v.Audit(ctx, scratch); err != nil {
				return err
			}
			// From the refolded copy, since a walk over damaged projections may never end.
			return scratch.View(func(refolded *fold.View) error {
				result.Projects = Digests(refolded)
				return nil
			})
		})
	})
	if errors.Is(err, eventlog.ErrDamaged) {
		result.Problems = append(result.Problems, err.Error())
		err = nil
	}
	result.OK = err == nil && len(result.Problems) == 0
	return result, err
}

// Rehearse does all that Import does, into a file that it then removes.
func Rehearse(ctx context.Context, r io.Reader, opts VerifyOptions) (result Imported, err error) {
	err = withScratch(opts, func(log *eventlog.Log) (err error) {
		result, err = Import(ctx, r, log, ImportOptions{})
		return err
	})
	return result, err
}

func withScratch(opts VerifyOptions, fn func(*eventlog.Log) error) error {
	dir, err := os.MkdirTemp(opts.ScratchDir, "verify-")
	if err != nil {
		return err
	}
	log, err := eventlog.Open(filepath.Join(dir, "scratch.db"), eventlog.Options{Scratch: true})
	// An open file outlives its name, and so nothing is left behind by a crash.
	if err := errors.Join(err, os.RemoveAll(dir)); err != nil {
		return err
	}
	return errors.Join(fn(log), log.Close())
}

// Digests sums up each project.
func Digests(v *fold.View) []proto.ProjectDigest {
	var all []proto.ProjectDigest
	for project := range v.Projects() {
		all = append(all, v.Digest(project))
	}
	return all
}
