package jobfile

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/internal/textio"
)

// This file recognizes the files that are not definitions.

var (
	unitSection  = regexp.MustCompile(`^\[(Unit|Timer|Service|Install)\]$`)
	timerSection = regexp.MustCompile(`(?m)^\s*\[Timer\]\s*$`)
	tomlTable    = regexp.MustCompile(`^\[\[?[A-Za-z_][\w."-]*\]\]?\s*(#.*)?$`)
	assignment   = regexp.MustCompile(`^[A-Za-z_][\w.-]*\s*=`)
	crontabLine  = regexp.MustCompile(`^(@[a-z]+|[\d*][\d*,/~-]*\s+[\d*][\d*,/~-]*(\s+[\w*?,/#~-]+){3})\s+\S`)
	terminalPage = regexp.MustCompile(`^(Name: .*\s+UID: +\w{26}\s+Event UID: |UID +NAME )`)
)

// foreignFormat names a file that is in another format, with what to do instead. It returns nil for any other.
// The first line that is no comment decides, since a definition may hold such text further down.
func foreignFormat(file string, text []byte) error {
	const addJob = "`kata cron job add NAME --cron EXPR -- COMMAND` makes a job for a runner"
	const takes = "apply takes jobs, workflows and ScheduledFunction manifests"
	assigns := false
	for raw := range bytes.Lines(text) {
		switch line := string(bytes.TrimSpace(raw)); {
		case line == "" || line[0] == '#' || line[0] == ';':
			continue
		case unitSection.MatchString(line):
			what := "unit"
			if timerSection.Match(text) {
				what = "timer"
			}
			return fileError(file, 0, "is a systemd %s; %s", what, takes).
				WithHint("%s; or leave the work to systemd, and record its runs with `kata cron wrap`", addJob)
		case crontabLine.MatchString(line):
			if file == StandardInput {
				return fileError(file, 0, "is a crontab; %s", takes).WithHint("pipe it to `kata cron import-crontab -`")
			}
			return fileError(file, 0, "is a crontab; %s", takes).
				WithHint("`%s` makes a job of each line", textio.ShellLine("kata", "cron", "import-crontab", file))
		case assignment.MatchString(line):
			assigns = true
			continue
		case tomlTable.MatchString(line):
			assigns = true
		case terminalPage.Match(text):
			return fileError(file, 0, "is what `show` or `list` prints for a terminal").
				WithHint("run that command with --json, and apply its output")
		}
		break
	}
	if assigns {
		return fileError(file, 0, "holds settings in the form key = value; %s", takes).
			WithHint("a runner's config goes to `kata runner --config`, and a daemon's is config.toml in KATA_HOME")
	}
	return nil
}

func errCronJob() error {
	return invalid("kind", "this is a Kubernetes CronJob, which starts a container; "+
		"of manifests, apply takes only a ScheduledFunction").
		WithHint("`kata cron job add NAME --cron EXPR -- COMMAND` makes a job with its schedule and a command")
}

// definitionWords are keys and kinds of which every job, workflow and manifest has several, so that one with
// mistakes still has one. A CronJob counts, since whoever put it there expects it to run.
var definitionWords = []string{
	"definition", "trigger", "action", "steps", "functionref", "scheduledfunction", "cronjob",
}

// Unrelated reports whether a file is well formed, and plainly about something else than jobs and workflows.
func Unrelated(name string, text []byte) bool {
	sources, err := sourcesOf(name, text)
	return err == nil && !slices.ContainsFunc(sources, mayDefine)
}

func mayDefine(s Source) bool {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(s.text), jsontext.AllowDuplicateNames(true))
	for previous := ""; s.text.Kind() == '{'; {
		token, err := decoder.ReadToken()
		if err != nil {
			return false
		}
		container, length := decoder.StackIndex(decoder.StackDepth())
		isKey := container == '{' && length%2 == 1
		word := strings.ToLower(token.String())
		if (isKey || previous == "kind") && slices.Contains(definitionWords, word) {
			return true
		}
		previous = word
	}
	return true // loose text may be what is left of a definition
}

// Named is the name that a document gives, and its namespace if it has one.
type Named struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
}

// NamesIn returns the names of the jobs and workflows that a file may hold, even if they are not valid.
func NamesIn(name string, text []byte) (names []Named) {
	sources, _ := sourcesOf(name, text)
	for _, source := range sources {
		var document struct {
			Name      string         `json:"name"`
			DeletedAt jsontext.Value `json:"deleted_at"`
			Metadata  Named          `json:"metadata"`
		}
		_ = json.Unmarshal(source.text, &document, jsontext.AllowDuplicateNames(true)) // what it has will do
		if document.DeletedAt == nil && (document.Name != "" || mayDefine(source)) {
			document.Metadata.Name = strings.TrimSpace(cmp.Or(document.Name, document.Metadata.Name))
			names = append(names, document.Metadata)
		}
	}
	return names
}
