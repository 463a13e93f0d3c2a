package cli

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// In KATA_HOME.
const (
	runnerConfigFile = "runner.toml"
	runnersDir       = "runners"
)

// runnerFlags is what the command line says of a runner. It goes before the config file.
type runnerFlags struct {
	*app
	config string
	all    bool
	set    runner.Config
}

func (a *app) runnerCommand() *cobra.Command {
	f := &runnerFlags{app: a}
	var level string
	cmd := a.command("runner", "Run jobs: commands, workflows, agent prompts and functions", 0, 0, func([]string) error {
		logger, err := a.logger(level)
		if err != nil {
			return err
		}
		cfg, _, err := f.resolve(false)
		if err != nil {
			return err
		}
		return f.withRunner(cfg, logger, func(r *runner.Runner) error { return r.Run(a.ctx) })
	})
	cmd.Long = "Run the jobs that this installation takes, until SIGTERM or an interrupt; then wait for those in flight.\n" +
		"The config maps the names in jobs to checkouts, secrets, functions and agents. The default is " + runnerConfigFile + " in KATA_HOME."
	cmd.Example = "  kata runner --all\n  kata runner --config runner.toml --metrics-listen 127.0.0.1:9477"
	shared := cmd.PersistentFlags()
	shared.StringVar(&f.config, "config", "", "the runner's TOML file")
	shared.StringVar(&f.set.Label, "label", "", "the runner's name in its runs (default the host's name)")
	shared.StringVar(&f.set.StateDir, "state-dir", "", "where it keeps its progress and logs (default runners/LABEL in KATA_HOME)")
	shared.BoolVar(&f.all, "all", false, "take every job")
	shared.StringArrayVar(&f.set.Jobs, "job", nil, "take the jobs of this name, pattern or ULID; repeatable")
	shared.StringArrayVar(&f.set.OnlyAgents, "agent", nil, "take only this agent's jobs; repeatable")
	shared.BoolVar(&f.set.RequireApproval, "require-approval", false, "run a new or changed job only after kata runner approve")
	shared.BoolVar(&f.set.HoldUnreviewed, "hold-unreviewed-schedules", false, "skip jobs that do not have runner.reviewed")
	cmd.Flags().IntVar(&f.set.MaxConcurrent, "max-concurrent", 0, "most fires in flight (default 10)")
	cmd.Flags().StringVar(&f.set.MetricsListen, "metrics-listen", "", "serve /metrics at this HOST:PORT")
	cmd.Flags().StringVar(&level, "log-level", "info", "debug, info, warn or error")
	cmd.AddCommand(f.statusCommand(), f.checkCommand(), f.hintsCommand(), f.approveCommand(), f.logsCommand(), f.runCommand())
	return cmd
}

func (a *app) logger(level string) (hclog.Logger, error) {
	if hclog.LevelFromString(level) == hclog.NoLevel {
		return nil, invalid("--log-level: %q must be one of debug, info, warn, error", level)
	}
	return hclog.New(&hclog.LoggerOptions{Name: "kata", Output: a.err, Level: hclog.LevelFromString(level), JSONFormat: a.json}), nil
}

// read returns the config file's settings, and whether there is one.
func (f *runnerFlags) read(home string) (cfg runner.Config, found bool, err error) {
	path, err := filepath.Abs(cmp.Or(f.config, filepath.Join(home, runnerConfigFile)))
	if err != nil {
		return cfg, false, err
	}
	if found, err = f.readTOML(path, strictly{&cfg}); err == nil && !found && f.given("config") {
		err = invalid("--config: there is no file %q", f.config)
	}
	cfg.Resolve(filepath.Dir(path))
	return cfg, found, err
}

// resolve returns the config with the flags applied. A command about an existing
// runner takes the only one in the home, unless it is told which.
func (f *runnerFlags) resolve(existing bool) (cfg runner.Config, fromFile bool, err error) {
	h, err := home()
	if err != nil {
		return cfg, false, err
	}
	if cfg, fromFile, err = f.read(string(h)); err != nil {
		return cfg, false, err
	}
	if f.given("label") && !f.given("state-dir") && f.set.Label != cfg.Label && cfg.StateDir != "" {
		return cfg, false, usage("--label: the config's state_dir is another runner's; pass --state-dir too")
	}
	cfg.Label, cfg.StateDir = cmp.Or(f.set.Label, cfg.Label), cmp.Or(f.set.StateDir, cfg.StateDir)
	if existing && cfg.Label == "" && cfg.StateDir == "" {
		if cfg.Label, err = onlyRunner(h.Path(runnersDir)); err != nil {
			return cfg, false, err
		}
	}
	if cfg.Label == "" {
		if cfg.Label, err = os.Hostname(); err != nil {
			return cfg, false, invalid("pass --label, since the host has no name: %v", err)
		}
	}
	// A label is any text, and must stay one element of the path.
	dir := strings.ReplaceAll(url.PathEscape(cfg.Label), "..", "%2E%2E")
	if cfg.StateDir, err = filepath.Abs(cmp.Or(cfg.StateDir, filepath.Join(h.Path(runnersDir), dir))); err != nil {
		return cfg, false, err
	}
	return cfg, fromFile, f.apply(&cfg)
}

func onlyRunner(dir string) (string, error) {
	entries, _ := os.ReadDir(dir) // none, if no runner has started here
	var labels []string
	for _, entry := range entries {
		if label, err := url.PathUnescape(entry.Name()); err == nil && runner.Exists(filepath.Join(dir, entry.Name())) {
			labels = append(labels, label)
		}
	}
	if len(labels) > 1 {
		return "", usage("the runner could be any of %s", strings.Join(labels, ", ")).WithHint("pass --label or --config")
	}
	return strings.Join(labels, ""), nil
}

func (f *runnerFlags) apply(cfg *runner.Config) (err error) {
	if slices.Contains(f.set.Jobs, "") || slices.Contains(f.set.OnlyAgents, "") {
		return usage("--job or --agent is empty")
	}
	if f.all {
		cfg.Jobs = []string{"*"}
	} else if f.given("job") {
		cfg.Jobs = f.set.Jobs
	}
	if f.given("agent") {
		cfg.OnlyAgents = f.set.OnlyAgents
	}
	if f.given("require-approval") {
		cfg.RequireApproval = f.set.RequireApproval
	}
	if f.given("hold-unreviewed-schedules") {
		cfg.HoldUnreviewed = f.set.HoldUnreviewed
	}
	if f.given("max-concurrent") {
		cfg.MaxConcurrent = f.set.MaxConcurrent
	}
	cfg.MetricsListen = cmp.Or(f.set.MetricsListen, cfg.MetricsListen)
	if cfg.Project == "" || f.given("project") {
		cfg.Project, err = f.selectedProject()
	}
	return err
}

func (f *runnerFlags) withRunner(cfg runner.Config, logger hclog.Logger, use func(*runner.Runner) error) error {
	if err := cmp.Or(proto.CheckCaller("actor", cmp.Or(f.actor(), "owner")), f.inheritedTeammate().Validate()); err != nil {
		return err
	}
	r, err := runner.Open(runner.Options{
		Config: cfg, Actor: f.actor(), Teammate: f.inheritedTeammate(), Logger: logger,
		Connect: func() (*client.Client, error) { f.connected = nil; return f.connect() },
	})
	if err != nil {
		return err
	}
	return errors.Join(use(r), r.Close())
}

// askRunner has a command done by the runner that is running or, if none is, on its state.
func askRunner[In, Out any](ctx context.Context, f *runnerFlags, command runner.Command[In, Out], in In) (out Out, err error) {
	cfg, fromFile, err := f.resolve(true)
	if err != nil {
		return out, err
	}
	if remote, ok := runner.Running(cfg.StateDir); ok {
		return command.Ask(ctx, remote, in)
	}
	if runner.Exists(cfg.StateDir) {
		last, err := runner.LastConfig(cfg.StateDir)
		if err != nil {
			return out, err
		}
		if cfg.Label = cmp.Or(last.Label, cfg.Label); !fromFile {
			last.Label, last.StateDir = cfg.Label, cfg.StateDir
			if cfg = last; f.apply(&cfg) != nil {
				return out, f.apply(&cfg)
			}
		}
	}
	if len(cfg.Jobs)+len(cfg.OnlyAgents) == 0 {
		cfg.Jobs = []string{"*"}
	}
	err = f.withRunner(cfg, nil, func(r *runner.Runner) (err error) { out, err = command.Do(r, ctx, in); return err })
	return out, err
}
