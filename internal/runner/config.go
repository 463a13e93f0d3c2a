package runner

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/internal/dispatch/jobfilter"
	"github.com/katacron/katacron/internal/runner/function"
	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

// Config says what one installation takes, and what its portable names mean
// there. Only the label, the tags, and which jobs it takes ever reach a daemon.
type Config struct {
	Label    string `toml:"label"`
	StateDir string `toml:"state_dir"`
	// Tags are what jobs are aimed by. Those that the hub sets win.
	Tags proto.Tags `toml:"tags"`
	// Project confines the runner to one; otherwise it serves all that its token sees.
	Project string `toml:"project"`
	// Jobs holds names, patterns and ULIDs. OnlyAgents narrows them to the jobs of those agents. Without Jobs, it
	// takes all the jobs of those agents.
	Jobs       []string `toml:"jobs"`
	OnlyAgents []string `toml:"only_agents"`

	MaxConcurrent   int    `toml:"max_concurrent"`
	RequireApproval bool   `toml:"require_approval"`
	HoldUnreviewed  bool   `toml:"hold_unreviewed_schedules"`
	MetricsListen   string `toml:"metrics_listen"`
	// ShareOutput lets the hub read the output of runs. It is nil if the config does not say.
	ShareOutput *bool `toml:"share_output"`
	// ShareOutputTail lets the end of a failure's output go into its run's summary.
	ShareOutputTail bool     `toml:"share_output_tail"`
	PassEnv         []string `toml:"pass_env"`
	LockSeconds     int64    `toml:"lock_seconds"`
	DrainSeconds    int64    `toml:"drain_seconds"`
	RunLogBytes     int64    `toml:"run_log_bytes"`
	AllLogBytes     int64    `toml:"all_log_bytes"`

	Checkouts map[string]string   `toml:"checkouts"`
	Secrets   map[string]Secret   `toml:"secrets"`
	Functions map[string]Function `toml:"functions"`
	Agents    map[string]Agent    `toml:"agents"`

	// file is where the config was read from, if it was, so that an error can name a line.
	file *textio.TOML
}

// SetFile says which file the config was decoded from.
func (c *Config) SetFile(file *textio.TOML) { c.file = file }

// Secret says where a secret's value is. The value is read anew for each run.
type Secret struct {
	Env  string `toml:"env"`
	File string `toml:"file"`
	// Jobs, if set, holds the patterns of the only jobs that may name it.
	Jobs []string `toml:"jobs"`
}

// Function is an endpoint. Token names a secret, and each schema is a file or JSON text.
type Function struct {
	URL          string `toml:"url"`
	Token        string `toml:"token"`
	InputSchema  string `toml:"input_schema"`
	OutputSchema string `toml:"output_schema"`
}

// Agent is a command that takes a prompt on its standard input.
type Agent struct {
	Command          []string           `toml:"command"`
	HeartbeatFile    string             `toml:"heartbeat_file"`
	ActiveHours      *proto.ActiveHours `toml:"active_hours"`
	DailyTokenBudget int64              `toml:"daily_token_budget"`
	// Secrets maps variables to secrets, for the agent's own credentials.
	Secrets map[string]string `toml:"secrets"`
}

const (
	defaultMaxConcurrent = 10
	defaultLockSeconds   = 30
	defaultDrainSeconds  = 600
	defaultRunLogBytes   = 4 << 20
	defaultAllLogBytes   = 256 << 20
	maxLocalFileBytes    = 1 << 20
)

func invalid(format string, args ...any) *proto.Error {
	return proto.Errorf(proto.CodeValidation, format, args...)
}

// Resolve makes the config's paths absolute, reading them from dir, and ~ as the user's home.
func (c *Config) Resolve(dir string) {
	absolute := func(p string) string {
		if rest, ok := strings.CutPrefix(p, "~/"); ok {
			home, _ := os.UserHomeDir()
			return filepath.Join(home, rest)
		}
		if p == "" || filepath.IsAbs(p) || isInlineSchema(p) {
			return p
		}
		return filepath.Join(dir, p)
	}
	c.StateDir = absolute(c.StateDir)
	for name, checkout := range c.Checkouts {
		c.Checkouts[name] = absolute(checkout)
	}
	for name, s := range c.Secrets {
		s.File = absolute(s.File)
		c.Secrets[name] = s
	}
	for name, f := range c.Functions {
		f.InputSchema, f.OutputSchema = absolute(f.InputSchema), absolute(f.OutputSchema)
		c.Functions[name] = f
	}
	for name, a := range c.Agents {
		a.HeartbeatFile = absolute(a.HeartbeatFile)
		if len(a.Command) > 0 && strings.Contains(a.Command[0], "/") {
			a.Command[0] = absolute(a.Command[0])
		}
		c.Agents[name] = a
	}
}

func isInlineSchema(schema string) bool { return strings.HasPrefix(strings.TrimSpace(schema), "{") }

func (c *Config) setDefaults() {
	if c.MaxConcurrent <= 0 {
		c.MaxConcurrent = defaultMaxConcurrent
	}
	c.LockSeconds = cmp.Or(c.LockSeconds, defaultLockSeconds)
	c.DrainSeconds = cmp.Or(c.DrainSeconds, defaultDrainSeconds)
	c.RunLogBytes = cmp.Or(c.RunLogBytes, defaultRunLogBytes)
	c.AllLogBytes = cmp.Or(c.AllLogBytes, defaultAllLogBytes)
}

func (c *Config) sharesOutput() bool { return c.ShareOutput != nil && *c.ShareOutput }

func (c *Config) lock() time.Duration { return time.Duration(c.LockSeconds) * time.Second }

func checkEach[T any](section string, items map[string]T, check func(T) error) error {
	for _, name := range slices.Sorted(maps.Keys(items)) {
		if err := check(items[name]); err != nil {
			return invalid("%s.%s: %v", section, name, err)
		}
	}
	return nil
}

func checkRange(field string, n, least, most int64) error {
	if n < least || n > most {
		return invalid("%s: must be from %d to %d, not %d", field, least, most, n)
	}
	return nil
}

func (c *Config) validate() error {
	// These two may have come from flags.
	if err := cmp.Or(proto.CheckActor("label", c.Label), checkPatterns("jobs", c.Jobs)); err != nil {
		return err
	}
	return c.file.Blame(cmp.Or(
		checkRange("lock_seconds", c.LockSeconds, proto.MinLockSeconds, proto.MaxLockSeconds),
		checkRange("drain_seconds", c.DrainSeconds, 1, proto.MaxLockSeconds),
		checkRange("run_log_bytes", c.RunLogBytes, 1<<10, 1<<30),
		checkRange("all_log_bytes", c.AllLogBytes, 1<<10, 1<<50),
		c.Tags.Validate("tags"),
		c.checkPassEnv(),
		checkEach("checkouts", c.Checkouts, checkCheckout),
		checkEach("secrets", c.Secrets, checkSecret),
		checkEach("functions", c.Functions, c.checkFunction),
		checkEach("agents", c.Agents, c.checkAgent),
	))
}

// CheckTakesJobs refuses a config with which a runner would have nothing to do.
func (c *Config) CheckTakesJobs() error {
	if len(c.Jobs)+len(c.OnlyAgents) > 0 {
		return nil
	}
	return invalid("this runner would take no job").
		WithHint("pass --all, --job NAME or --agent NAME, or set jobs in its config")
}

func checkCheckout(dir string) error { return require(dir != "", "must name a directory") }

func checkSecret(s Secret) error {
	return cmp.Or(
		require((s.Env == "") != (s.File == ""), "needs exactly one of env and file"),
		checkPatterns("jobs", s.Jobs),
	)
}

// checkFunction shows neither value in its errors: a URL may hold a password, and a token may be the secret itself.
func (c *Config) checkFunction(f Function) error {
	u, err := url.Parse(f.URL)
	isHTTP := err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
	_, named := c.Secrets[f.Token]
	return cmp.Or(
		require(isHTTP, "url must start with http:// or https://"),
		require(f.Token == "" || named, "token must be the name of an entry under [secrets]"),
	)
}

func (c *Config) checkAgent(a Agent) error {
	return cmp.Or(
		require(len(a.Command) > 0 && a.Command[0] != "", `needs a command, such as ["my-agent", "--print"]`),
		a.ActiveHours.Validate("active_hours"),
		checkRange("daily_token_budget", a.DailyTokenBudget, 0, 1<<53),
		checkEach("secrets", a.Secrets, func(name string) error {
			_, named := c.Secrets[name]
			return require(named, "must be the name of an entry under [secrets]")
		}),
	)
}

func require(ok bool, problem string) error {
	if ok {
		return nil
	}
	return errors.New(problem)
}

func (c *Config) checkPassEnv() error {
	secrets := slices.Collect(maps.Values(c.Secrets))
	for _, name := range c.PassEnv {
		isSecret := slices.ContainsFunc(secrets, func(s Secret) bool { return s.Env == name })
		if strings.HasPrefix(name, "KATA_") || isSecret {
			return invalid("pass_env: %s is the runner's own or a secret, and must not reach every job", name)
		}
	}
	return nil
}

func checkPatterns(field string, patterns []string) error {
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil {
			return invalid(`%s: %q is not a pattern; write \[ for a bracket`, field, pattern)
		}
	}
	return nil
}

func (c *Config) takes(d *assignedJob) bool {
	// No roster offers such a job, but the state may hold one of another adapter from before an upgrade.
	if d.Job.Definition.Placement() == proto.PlaceExternal {
		return false
	}
	return jobfilter.Filter{Jobs: c.Jobs, Agents: c.OnlyAgents}.Takes(&d.Job, d.Workflow)
}

// readText reads a file that a person may have written.
func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := textio.Read(file, maxLocalFileBytes)
	return string(text), err
}

// secret reads a secret's value. Its errors may be shared, so they say neither where the secret is nor what it
// holds.
func (c *Config) secret(name string) (string, error) {
	source := c.Secrets[name]
	value := os.Getenv(source.Env)
	if source.File != "" {
		text, err := readText(source.File)
		if err != nil {
			return "", fmt.Errorf("the file of secret %s cannot be read: %s", name, supervisor.Pathless(err))
		}
		value = strings.TrimRight(text, "\r\n")
	}
	if value == "" || strings.ContainsRune(value, 0) {
		return "", fmt.Errorf("secret %s is empty, unset or not text on this runner", name)
	}
	return value, nil
}

func (c *Config) compileEndpoints() (map[string]*function.Endpoint, error) {
	compile := func(field, schema string) (_ *function.Schema, err error) {
		if schema == "" {
			return nil, nil
		}
		place, text := "inline.json", schema
		if !isInlineSchema(schema) {
			place = schema
			text, err = readText(schema)
		}
		var compiled *function.Schema
		if err == nil {
			compiled, err = function.CompileSchema(place, []byte(text))
		}
		if err != nil {
			return nil, c.file.Blame(invalid("%s: %v", field, err))
		}
		return compiled, nil
	}
	endpoints := map[string]*function.Endpoint{}
	for name, f := range c.Functions {
		input, inputErr := compile("functions."+name+".input_schema", f.InputSchema)
		output, outputErr := compile("functions."+name+".output_schema", f.OutputSchema)
		if err := cmp.Or(inputErr, outputErr); err != nil {
			return nil, err
		}
		endpoints[name] = &function.Endpoint{URL: f.URL, Input: input, Output: output}
	}
	return endpoints, nil
}
