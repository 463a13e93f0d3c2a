package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/katacron/katacron/internal/daemon/home"
)

const (
	examplesFile   = "../../internal/cli/examples.txt"
	exampleScripts = "testdata/examples"
)

// onThisMachine is all that a test changes in an example: addresses and paths that are not the test's own.
var onThisMachine = strings.NewReplacer(
	"https://hub.example.com:7477", `"$URL"`,
	"https://s3.example.com", `"$AWS_ENDPOINT_URL_S3"`,
	"0.0.0.0:7477", "127.0.0.1:0",
	"127.0.0.1:9477", "127.0.0.1:0",
	" /var/", ` "$WORK"/var/`,
	" /etc/", ` "$WORK"/etc/`,
)

// anyAddress finds a URL or a port that onThisMachine has missed.
var anyAddress = regexp.MustCompile(`(https?|nats|wss?)://|[\w.]:[1-9]\d{2,}\b`)

// standIns take the place of the programs that the examples' jobs run. Each prints how it was called.
var standIns = []string{"restic", "pg_dump"}

// TestExamples runs the examples that --help shows, each through a shell as a user would. The scripts have the
// commands of TestScripts, with which they set the scene and check the result, and these:
//
//	example WORD...           run the one example that starts with kata and these words, and require success
//	example-as NAME WORD...   start it instead, with its output in NAME.log; halt stops it, and requires success
//	serving NODE              wait for the daemon that was started so, and use it
//
// Quotes do not count when the words are compared.
func TestExamples(t *testing.T) {
	t.Parallel()
	all := readExamples()
	params := scriptParams(exampleScripts)
	setUp, standIn := params.Setup, must(filepath.Abs(exampleScripts+"/stand-in.sh"))
	params.Setup = func(env *testscript.Env) error {
		bin := filepath.Join(env.WorkDir, ".bin")
		env.Setenv("PATH", bin+string(os.PathListSeparator)+env.Getenv("PATH"))
		env.Setenv("HOME", env.WorkDir)
		if err := os.Mkdir(bin, 0o700); err != nil {
			return err
		}
		for _, name := range standIns {
			// A link, since a script that was written just now can be busy in another test's fork.
			if err := os.Symlink(standIn, filepath.Join(bin, name)); err != nil {
				return err
			}
		}
		return setUp(env)
	}
	shellLine := func(ts *testscript.TestScript, words []string) string {
		line, err := findExample(all, words)
		ts.Check(err)
		ts.Logf("%s", line)
		if line = onThisMachine.Replace(line); anyAddress.MatchString(line) {
			ts.Fatalf("it has an address, which needs a replacement in onThisMachine")
		}
		return "set -u; exec " + line
	}
	params.Cmds["example"] = func(ts *testscript.TestScript, negate bool, args []string) {
		if negate {
			ts.Fatalf("an example must succeed")
		}
		ts.Check(ts.Exec("sh", "-c", shellLine(ts, args)))
	}
	params.Cmds["example-as"] = func(ts *testscript.TestScript, _ bool, args []string) {
		startExample(ts, args[0], shellLine(ts, args[1:]))
	}
	params.Cmds["serving"] = cmdServing
	testscript.Run(t, params)
}

var exampleCommand = regexp.MustCompile(`(?m)^(?:example|example-as \S+) (.*)$`)

func TestEveryExampleIsRun(t *testing.T) {
	t.Parallel()
	all := readExamples()
	left := slices.Clone(all)
	for _, script := range must(filepath.Glob(exampleScripts + "/*.txtar")) {
		commands, _, _ := strings.Cut(contents(script), "\n-- ")
		for _, match := range exampleCommand.FindAllStringSubmatch(commands, -1) {
			run, err := findExample(all, strings.Fields(match[1]))
			if err != nil {
				t.Errorf("%s: %v", script, err)
			}
			left = slices.DeleteFunc(left, func(line string) bool { return line == run })
		}
	}
	for _, line := range left {
		t.Errorf("no script in %s runs this example: %s", exampleScripts, line)
	}
}

func readExamples() []string {
	lines := strings.Split(string(must(os.ReadFile(examplesFile))), "\n")
	return slices.DeleteFunc(lines, func(line string) bool { return line == "" || line[0] == '#' })
}

// findExample returns the example that has just these words or, failing that, the only one that starts with them.
func findExample(all, words []string) (string, error) {
	withoutQuotes := strings.NewReplacer(`"`, "", "'", "")
	wanted := withoutQuotes.Replace("kata " + strings.Join(words, " "))
	var found []string
	for _, line := range all {
		switch bare := withoutQuotes.Replace(line); {
		case bare == wanted:
			return line, nil
		case strings.HasPrefix(bare, wanted+" "):
			found = append(found, line)
		}
	}
	if len(found) != 1 {
		return "", fmt.Errorf("%d examples start with %q", len(found), wanted)
	}
	return found[0], nil
}

// startExample gives the process the file NAME.in as its standard input, if there is one, and leaves that open.
func startExample(ts *testscript.TestScript, name, shellLine string) {
	log := must(os.Create(ts.MkAbs(name + ".log")))
	defer log.Close()
	p := &process{
		homeDir: home.Dir(ts.Getenv("KATA_HOME")),
		cmd:     exec.Command("sh", "-c", shellLine),
		exited:  make(chan struct{}),
	}
	p.cmd.Dir, p.cmd.Env = ts.MkAbs("."), scriptEnv(ts)
	p.cmd.Stdout, p.cmd.Stderr = log, log
	in := must(p.cmd.StdinPipe())
	ts.Check(p.cmd.Start())
	go func() { _ = p.cmd.Wait(); close(p.exited) }()
	nodes(ts)[name] = p
	ts.Defer(func() { p.end(syscall.SIGKILL) })
	if input := contents(ts.MkAbs(name + ".in")); input != "" {
		must(fmt.Fprint(in, input))
	}
}

func cmdServing(ts *testscript.TestScript, _ bool, args []string) {
	p := nodes(ts)[args[0]]
	eventually(func() bool {
		if running, ok := p.homeDir.Running(); ok && running.PID == p.cmd.Process.Pid {
			p.url = running.URL
		}
		return p.url != "" || p.hasExited()
	})
	if p.url == "" {
		ts.Fatalf("it did not start: %s", ts.ReadFile(args[0]+".log"))
	}
	cmdUse(ts, false, args)
}
