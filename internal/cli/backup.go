package cli

import (
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// runningOrStopped does one job either through the daemon or on its database.
func (a *app) runningOrStopped(running func(*client.Client) error, stopped func(daemon.Home, *fold.Store) error) error {
	h, err := home()
	if err != nil {
		return err
	}
	if _, alive := h.Running(); !alive && a.remote() == "" {
		return h.WithStore(a.ctx, func(store *fold.Store) error { return stopped(h, store) })
	}
	c, err := a.connect()
	if err != nil {
		return err
	}
	return running(c)
}

func (a *app) backupCommands() []*cobra.Command {
	var output, input string
	var force bool
	export := a.command("export --output FILE", "Write a backup of the whole daemon, running or stopped", 0, 0, func([]string) error { return a.export(output) })
	export.Flags().StringVarP(&output, "output", "o", "", "the file to write; - is standard output")
	export.MarkFlagsOneRequired("output")

	restore := a.command("import --input FILE", "Restore a backup into KATA_HOME, whose daemon must be stopped", 0, 0, func([]string) error { return a.restore(input, force) })
	restore.Flags().StringVarP(&input, "input", "i", "", "the backup; - is standard input")
	restore.Flags().BoolVar(&force, "force", false, "replace the data that is there, keeping the old file")
	restore.MarkFlagsOneRequired("input")

	verify := a.command("verify", "Check every hash, and refold the log against the projections", 0, 0, func([]string) error { return a.verify(input) })
	verify.Flags().StringVarP(&input, "input", "i", "", "rehearse restoring this backup instead, touching nothing")
	return []*cobra.Command{export, restore, verify}
}

func (a *app) export(path string) error {
	if a.given("project") {
		return usage("--project: a backup holds the whole daemon")
	}
	write := func(w io.Writer) error {
		return a.runningOrStopped(
			func(c *client.Client) error { return c.Export(a.ctx, w) },
			func(_ daemon.Home, store *fold.Store) error { return backup.Export(a.ctx, store, w) })
	}
	if path == "-" {
		return write(a.out)
	}
	// The file is put in place by a rename, which would replace anything.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return invalid("--output: %s is not a regular file; use - for standard output", path)
	} else if h, _ := home(); err == nil && h.Owns(info) {
		return invalid("--output: %s is one of the daemon's own files", path)
	}
	file, err := renameio.NewPendingFile(path, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return invalid("--output: %v", err)
	}
	defer file.Cleanup() //nolint:errcheck // it has nothing to do once the file is in place
	if err := write(file); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return a.show(map[string]string{"output": path}, func(p page) {
		p.line("Wrote %s. It holds no secret: for a hub or a spoke, also keep %s from the daemon's home.", path, daemon.KeyFile)
	})
}

func (a *app) restore(path string, force bool) error {
	if a.remote() != "" {
		return usage("import restores into KATA_HOME on this machine, not into --server or KATA_SERVER")
	}
	h, err := home()
	if err != nil {
		return err
	}
	file, err := a.open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	restored, err := h.Restore(a.ctx, file, force)
	if err != nil {
		return err
	}
	return a.show(restored, func(p page) {
		p.line("Restored %d events into %s.", restored.Events, h)
		drawDigests(p, restored.Projects)
		p.line("Tokens and spokes that were revoked after the backup are live again; revoke them anew.")
		if restored.Replaced != "" {
			p.line("The database that was there is kept as %s.", restored.Replaced)
		}
		if _, err := os.Stat(h.Path(daemon.KeyFile)); err != nil {
			p.line("If this was a hub or a spoke, put its %s back before you start it; without that, spokes must join again with --replace.", daemon.KeyFile)
		}
	})
}

func (a *app) verify(path string) (err error) {
	var result proto.Verification
	if a.given("input") {
		var file io.ReadCloser
		if file, err = a.open(path); err != nil {
			return err
		}
		defer file.Close()
		result, err = backup.Rehearse(a.ctx, file, backup.VerifyOptions{})
	} else {
		err = a.runningOrStopped(
			func(c *client.Client) (err error) { result, err = c.Verify(a.ctx); return err },
			func(h daemon.Home, store *fold.Store) (err error) {
				result, err = backup.Verify(a.ctx, store, backup.VerifyOptions{ScratchDir: string(h)})
				return err
			})
	}
	if err != nil {
		return err
	}
	if err := a.show(result, func(p page) {
		for _, problem := range result.Problems {
			p.line("Problem: %s", problem)
		}
		if result.OK {
			p.line("OK: %d events.", result.Events)
			drawDigests(p, result.Projects)
		}
	}); err != nil || result.OK {
		return err
	}
	return proto.Errorf(proto.CodeInternal, "verification failed").WithHint("restore a backup with `kata import --force`, which keeps the damaged file")
}

func drawDigests(p page, projects []proto.ProjectDigest) {
	table(p, projects, "No projects.", "PROJECT DIGEST", func(d proto.ProjectDigest) []any { return []any{d.Name, d.Digest} })
}
