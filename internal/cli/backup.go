package cli

import (
	"io"
	"os"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// runningOrStopped does one job either through the daemon or on its database.
func (a *app) runningOrStopped(running func(*client.Client) error, stopped func(home.Dir, *fold.Store) error) error {
	h, err := homeDir()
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

// bar returns a progress bar that only a person at a terminal sees. Without a total it is a spinner.
func (a *app) bar(description string, total int64, options ...progressbar.Option) *progressbar.ProgressBar {
	return progressbar.NewOptions64(total, append(options,
		progressbar.OptionSetWriter(a.err),
		progressbar.OptionSetDescription(description),
		progressbar.OptionSetVisibility(isTerminal(a.err) && !a.json && !a.noBars),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionClearOnFinish(),
	)...)
}

// clearBar takes a bar off the screen. Errors are ignored, since a bar that cannot be drawn must not stop the work.
func clearBar(bar *progressbar.ProgressBar) {
	_ = bar.Finish()
	_ = bar.Clear()
}

func (a *app) backupCommands() []*cobra.Command {
	var output backupOutput
	var opts client.ExportOptions
	run := func([]string) error {
		// Only the flag selects a project: a backup must not shrink because of the directory that it is made in.
		opts.Project = a.projectFlag
		return a.export(output, opts)
	}
	export := a.command("export --output FILE", "Write a backup, from a running or a stopped daemon", 0, 0, run)
	export.Long = "Write a backup of the whole daemon or, with --project, of one project."
	output.addFlags(export.Flags())
	export.Flags().BoolVar(&opts.WithKeys, "with-keys", false,
		"include the federation key, by which a hub and its spokes know each other, and the cursors of functions")
	export.Flags().BoolVar(&opts.WithConfig, "with-config", false, "include the daemon's settings")
	require(export, "output")
	return []*cobra.Command{export, a.importCommand(), a.verifyCommand(), a.backupsCommand()}
}

func (a *app) export(output backupOutput, opts client.ExportOptions) error {
	path := output.location
	var summary proto.BackupSummary
	write := func(w io.Writer) error {
		return a.runningOrStopped(
			func(c *client.Client) (err error) {
				summary, err = a.download(c, w, opts)
				return err
			},
			func(h home.Dir, store *fold.Store) (err error) {
				summary, err = a.exportStore(h, store, w, opts)
				return err
			})
	}
	if err := a.writeBackup(output, opts.WithKeys, write); err != nil {
		return err
	}
	var warning string
	switch {
	case summary.Keys && len(output.recipients) > 0:
		// Only a recipient can get at the key.
	case summary.Keys:
		warning = "the backup holds the daemon's key, with which anyone can pass for it; keep it private"
	case summary.Hub:
		warning = "the backup holds no key. A hub restored without its " + home.KeyFile +
			" is a stranger to its spokes: " +
			"each needs a new invite and `kata federation join --replace`, " +
			"and what they hand back of others' work is quarantined. Keep that file, or export with --with-keys"
	case summary.Spoke:
		warning = "the backup holds no key. A spoke restored without its " + home.KeyFile +
			" needs a new invite and `kata federation join --replace`. Keep that file, or export with --with-keys"
	}
	if opts.WithConfig && !summary.Config {
		warning = strings.TrimSuffix("--with-config found no settings to include; "+warning, "; ")
	}
	if path == "-" || !a.json {
		defer a.warn(warning)
	}
	if path == "-" {
		return nil
	}
	return a.show(struct {
		Output string `json:"output"`
		proto.BackupSummary
		Warning string `json:"warning,omitzero"`
	}{path, summary, warning}, func(p page) { p.line("Wrote %s to %s.", count(summary.Events, "event"), path) })
}

func (a *app) warn(warning string) {
	if warning != "" {
		a.note("warning: %s.", warning)
	}
}

func (a *app) download(c *client.Client, w io.Writer, opts client.ExportOptions) (proto.BackupSummary, error) {
	waiting := a.bar("Taking a snapshot", -1)
	file, err := c.Export(a.ctx, opts)
	clearBar(waiting)
	if err != nil {
		return proto.BackupSummary{}, err
	}
	defer file.Close()
	bar := a.bar("Exporting", file.Bytes, progressbar.OptionShowBytes(true))
	defer clearBar(bar)
	_, err = io.CopyBuffer(io.MultiWriter(w, bar), file, make([]byte, 256<<10))
	return file.Summary, err
}

func (a *app) exportStore(
	h home.Dir, store *fold.Store, w io.Writer, asked client.ExportOptions,
) (summary proto.BackupSummary, err error) {
	var opts backup.ExportOptions
	if asked.Project != "" {
		err = store.View(func(v *fold.View) error {
			project, err := tracker.FindProject(v, asked.Project)
			opts.Project = project.UID
			return err
		})
	}
	if err == nil && asked.WithKeys {
		if opts.Key, err = h.Key(); err == nil && opts.Key == "" {
			err = proto.Errorf(proto.CodeNotFound, "--with-keys: there is no key in %s", h.Path(home.KeyFile))
		}
	}
	if _, missing := os.Stat(h.Path(home.ConfigFile)); err == nil && asked.WithConfig && missing == nil {
		var config []byte
		config, err = a.readText(h.Path(home.ConfigFile))
		opts.Config = string(config)
	}
	// A running daemon's settings have been checked, but this file may never have been read.
	if backup.IsSecretKey(opts.Config) {
		err = invalid("--with-config: %s holds an age secret key, which no backup may hold", h.Path(home.ConfigFile))
	}
	if err != nil {
		return summary, err
	}
	const steps = 1000
	bar := a.bar("Exporting", steps)
	defer clearBar(bar)
	opts.Progress = func(done float64) { _ = bar.Set(int(done * steps)) }
	return backup.Export(a.ctx, store, w, opts)
}
