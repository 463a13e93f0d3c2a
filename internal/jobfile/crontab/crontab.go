// Package crontab reads crontabs as Vixie cron's descendants do, and spells their
// lines as jobs or as wrapped lines.
//
// It must not open a file, reach a daemon or read the clock. What makes an
// expression or a zone valid is for cron/schedule to say.
package crontab

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/katacron/katacron/cron/schedule"
)

const defaultShell = "/bin/sh"

// MaxFileBytes bounds a crontab.
const MaxFileBytes = 8 << 20

// Every job carries the variables above its line, so the work is the product of the two.
const (
	maxLines         = 50_000
	maxVariables     = 1000
	maxVariableBytes = 64 << 10 // of them all
)

// Options says how to read a crontab.
type Options struct {
	// System says that a user stands between each schedule and its command.
	System bool
	// Timezone is the zone of the lines that no CRON_TZ covers.
	Timezone string
}

// Table is a crontab that has been read.
type Table struct {
	// Lines holds every line, without its ending.
	Lines     []string
	Entries   []*Entry
	Variables []Variable
	LeftOut   []Remark
}

// Remark says something about one line. It never quotes a command or a value, which may be secret.
type Remark struct {
	Line   int    `json:"line"`
	Reason string `json:"reason"`
}

// Variable is one assignment.
type Variable struct {
	Line        int
	Name, Value string
}

// Entry is a line that runs a command.
type Entry struct {
	Line           int
	Name           string
	Cron, Timezone string
	User           string
	Shell          string
	// Command and Input are what the shell gets, once cron has dealt with percent signs.
	Command, Input string
	// Env holds the variables above the line that a job can carry. Entries share it.
	Env map[string]string
	// Wrapped says that the line already runs Command through `kata cron wrap Name`.
	Wrapped bool

	// The line as written is head, rawCommand and rawInput, which starts with its percent sign.
	head, rawCommand, rawInput string
}

var (
	assignment   = regexp.MustCompile(`^("[^"=]+"|'[^'=]+'|[^\s=]+)[ \t]*=[ \t]*(.*?)[ \t]*$`)
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	userName     = regexp.MustCompile(`^\w[\w.@-]*\$?$`)
)

// Parse reads a crontab's text. A line that it cannot take is left out, and spoils no other.
// Only a crontab that is past a limit is refused.
func Parse(text string, opts Options) (*Table, error) {
	if strings.Count(strings.TrimSuffix(text, "\n"), "\n") >= maxLines {
		return nil, fmt.Errorf("has more than the limit of %d lines", maxLines)
	}
	t := &Table{Lines: Lines(text)}
	variables, env := map[string]string{}, map[string]string{}
	var variableBytes int
	var comment string
	for i, line := range t.Lines {
		number := i + 1
		content := strings.TrimLeft(line, " \t")
		above := comment
		comment = ""
		switch set := assignment.FindStringSubmatch(content); {
		case content == "":
		case content[0] == '#':
			comment = content
		case set != nil:
			v := Variable{number, unquote(set[1]), unquote(set[2])}
			t.Variables = append(t.Variables, v)
			variables[v.Name] = v.Value
			variableBytes += len(content)
			if len(t.Variables) > maxVariables || variableBytes > maxVariableBytes {
				return nil, fmt.Errorf("sets more than the limit of %d variables, or of %d KiB of them",
					maxVariables, maxVariableBytes>>10)
			}
			if v.Dropped() == "" {
				env = maps.Clone(env)
				env[v.Name] = v.Value
			}
		default:
			e, err := parseEntry(line, variables, opts)
			if err != nil {
				t.LeftOut = append(t.LeftOut, Remark{number, err.Error()})
				continue
			}
			e.Line = number
			e.Name = cmp.Or(e.Name, nameIn(above))
			e.Env = env
			t.Entries = append(t.Entries, e)
		}
	}
	t.assignNames()
	return t, nil
}

// Lines returns a text's lines without their endings.
func Lines(text string) (lines []string) {
	for line := range strings.Lines(text) {
		lines = append(lines, strings.TrimRight(line, "\r\n"))
	}
	return lines
}

func unquote(s string) string {
	if last := len(s) - 1; last > 0 && s[0] == s[last] && (s[0] == '"' || s[0] == '\'') {
		return s[1:last]
	}
	return s
}

// Dropped says why no job carries the variable, or returns "" if jobs do.
func (v Variable) Dropped() string {
	switch name := v.Name; {
	case name == "MAILTO", name == "MAILFROM", name == "CONTENT_TYPE", name == "CONTENT_TRANSFER_ENCODING":
		return "a runner sends no mail; it keeps the output, and a failure opens an issue"
	case name == "CRON_TZ":
		return "it is the zone of the jobs below"
	case name == "RANDOM_DELAY":
		return "set runner.jitter_seconds on a job instead"
	case name == "LOGNAME":
		return "cron does not let a crontab change it"
	case strings.HasPrefix(name, "KATA_"):
		return "names that start with KATA_ are the runner's own"
	case !variableName.MatchString(name):
		return "a job's variables are named with letters, digits and _"
	default:
		return ""
	}
}

// field cuts off the first word, and the blanks after it.
func field(s string) (word, rest string) {
	s = strings.TrimLeft(s, " \t")
	if i := strings.IndexAny(s, " \t"); i >= 0 {
		return s[:i], strings.TrimLeft(s[i:], " \t")
	}
	return s, ""
}

func cutSchedule(line string) (expression, rest string) {
	expression, rest = field(line)
	// In cronie, a dash before the schedule keeps the job out of the system's log.
	expression = strings.TrimPrefix(expression, "-")
	for n := 1; n < 5 && rest != "" && !strings.HasPrefix(expression, "@"); n++ {
		var word string
		word, rest = field(rest)
		expression += " " + word
	}
	return expression, rest
}

func parseEntry(line string, variables map[string]string, opts Options) (*Entry, error) {
	e := &Entry{Timezone: cmp.Or(variables["CRON_TZ"], opts.Timezone), Shell: cmp.Or(variables["SHELL"], defaultShell)}
	var rest string
	e.Cron, rest = cutSchedule(line)
	if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
		return nil, errors.New("it is not UTF-8 text; convert the file with iconv")
	}
	if err := e.checkSchedule(); err != nil {
		return nil, err
	}
	if opts.System {
		e.User, rest = field(rest)
		if !userName.MatchString(e.User) {
			return nil, errors.New("no user follows the schedule; leave out --system for a user's crontab")
		}
	}
	e.head = line[:len(line)-len(rest)]
	e.rawCommand, e.rawInput = cutInput(rest)
	e.Command, e.Input = unescapeCommand.Replace(e.rawCommand), inputOf(e.rawInput)
	switch first, _ := field(e.Command); {
	case first == "":
		return nil, errors.New("it has no command")
	case strings.Trim(first, "*?/,-0123456789") == "":
		return nil, errors.New("its schedule has a sixth field, " +
			"and cron takes five: minute, hour, day, month and weekday")
	}
	e.unwrap()
	return e, nil
}

func (e *Entry) checkSchedule() error {
	switch strings.ToLower(e.Cron) {
	case "@reboot":
		return errors.New("@reboot is not a time; keep it in the crontab, or make it a systemd service")
	case "@every":
		return errors.New("cron has no @every; use `kata cron job add --every`")
	}
	if _, err := schedule.Zone(e.Timezone); err != nil {
		return fmt.Errorf("CRON_TZ above it: %w", err)
	}
	_, err := schedule.Parse(e.Cron, schedule.Options{Timezone: e.Timezone})
	return err
}

// cutInput cuts before the first percent sign that no backslash escapes.
func cutInput(s string) (command, input string) {
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case '%':
			return s[:i], s[i:]
		}
	}
	return s, ""
}

// A pair of backslashes is listed so that its second escapes nothing.
var (
	unescapeCommand = strings.NewReplacer(`\\`, `\\`, `\%`, "%")
	unescapeInput   = strings.NewReplacer(`\\`, `\\`, `\%`, "%", "%", "\n")
)

func inputOf(raw string) string {
	input := unescapeInput.Replace(strings.TrimPrefix(raw, "%"))
	if input != "" && !strings.HasSuffix(input, "\n") {
		input += "\n"
	}
	return input
}
