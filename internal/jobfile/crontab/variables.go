package crontab

import (
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"
)

const defaultShell = "/bin/sh"

// Debian's cron drops what a variable's line has beyond this.
const debianVariableBytes = 998

// Cronie ignores a RANDOM_DELAY of more than a day.
const maxDelayMinutes = 24 * 60

var (
	// A value that opens with a quote must end with the next such quote, or the line is no assignment.
	assignment = regexp.MustCompile(
		`^("[^"=]*"|'[^'=]*'|[^\s='"][^\s=]*)[ \t]*=[ \t]*("[^"]*"|'[^']*'|[^\s'"].*?|)[ \t]*$`)
	// People mean these as assignments, whether or not cron agrees.
	attemptedAssignment = regexp.MustCompile(`^(export[ \t]+)?([A-Za-z_]\w*)[ \t]*=`)
	busyboxAssignment   = regexp.MustCompile(`^(MAILTO|SHELL|PATH)=([^ \t#]*)`)
	variableName        = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	leadingNumber       = regexp.MustCompile(`^[ \t]*\+?(\d+)`)
)

// Variable is one assignment.
type Variable struct {
	Line        int
	Name, Value string
	// Ignored says that cron itself makes nothing of the assignment.
	Ignored bool
	// Dropped says why no job carries a variable that cron accepts, and is "" if jobs do.
	Dropped string
}

// variables holds the assignments above a line.
type variables struct {
	// values holds what cron accepts, and env the part of it that jobs carry. Entries share env.
	values, env  map[string]string
	count, bytes int
	setsShell    bool
}

func newVariables() variables {
	return variables{values: map[string]string{"SHELL": defaultShell}, env: map[string]string{"SHELL": defaultShell}}
}

func (s *variables) set(v Variable, size int) error {
	s.count++
	s.bytes += size
	if s.count > maxVariables || s.bytes > maxVariableBytes {
		return LimitError(fmt.Sprintf("sets more than the limit of %d variables, or of %d KiB of them",
			maxVariables, maxVariableBytes>>10))
	}
	if v.Ignored {
		return nil
	}
	s.values[v.Name] = v.Value
	s.setsShell = s.setsShell || v.Name == "SHELL"
	if v.Dropped == "" {
		s.env = maps.Clone(s.env)
		s.env[v.Name] = v.Value
	}
	return nil
}

// delayMinutes returns the longest that cronie holds back the lines below RANDOM_DELAY.
func (s *variables) delayMinutes() int {
	number := leadingNumber.FindStringSubmatch(s.values["RANDOM_DELAY"])
	if number == nil {
		return 0
	}
	minutes, err := strconv.Atoi(number[1])
	if err != nil || minutes > maxDelayMinutes {
		return 0
	}
	return minutes
}

func (r *reader) readVariable(line *sourceLine) (Variable, bool) {
	content := strings.TrimLeft(line.text, blanks)
	if r.Dialect == Busybox {
		return r.readBusyboxVariable(line.number, content)
	}
	isCut := r.Dialect == Debian && len(content) > debianVariableBytes
	if isCut {
		content = content[:debianVariableBytes]
	}
	parts := assignment.FindStringSubmatch(content)
	if parts == nil || hiddenCharacter(parts[1]) != nil {
		return Variable{}, false
	}
	v := Variable{Line: line.number, Name: unquote(parts[1]), Value: unquote(parts[2])}
	if r.Dialect == Debian {
		// It trims even a quoted value, and then takes off a second pair of quotes.
		v.Value = unquote(strings.TrimRight(v.Value, blanks))
	}
	switch {
	case v.Name == "LOGNAME", v.Name == "USER" && r.Dialect == Cronie:
		v.Ignored = true
		r.table.note(v.Line, "%s does not let a crontab change %s", r.Dialect.Title(), v.Name)
	case strings.HasPrefix(v.Name, "KATA_"):
		v.Dropped = "names that start with KATA_ are the runner's own"
	case !variableName.MatchString(v.Name):
		v.Dropped = "a job's variables are named with letters, digits and _"
	case r.Dialect != Debian:
	case isCut:
		r.table.note(v.Line, "Debian's cron reads only the first %d bytes of it", debianVariableBytes)
	case v.Name == "CRON_TZ", v.Name == "RANDOM_DELAY":
		r.table.note(v.Line, "%s changes no schedule under Debian's cron; only cronie follows it", v.Name)
	case parts[2] == "":
		r.table.note(v.Line, `up to Debian 12, cron refuses a whole crontab for an empty value; write %s=""`, v.Name)
	}
	if err := hiddenCharacter(v.Value); err != nil {
		r.table.note(v.Line, "its value has %v", err)
	}
	return v, true
}

// readBusyboxVariable knows three names. Their values end at the first blank, and keep their quotes.
func (r *reader) readBusyboxVariable(line int, content string) (Variable, bool) {
	if parts := busyboxAssignment.FindStringSubmatch(content); parts != nil {
		v := Variable{Line: line, Name: parts[1], Value: parts[2]}
		switch v.Name {
		case "MAILTO":
			v.Dropped = "busybox does not pass it to commands either, and a runner sends no mail"
		case "PATH":
			r.table.note(line, "PATH is read as busybox 1.37 reads it; older ones, and those that send mail, ignore it")
		}
		return v, true
	}
	parts := attemptedAssignment.FindStringSubmatch(content)
	if parts == nil {
		return Variable{}, false
	}
	r.table.note(line, "%s is ignored: busybox reads only MAILTO=, PATH= and SHELL=, with no blank before the =",
		parts[2])
	return Variable{Line: line, Name: parts[2], Ignored: true}, true
}

func unquote(s string) string {
	if last := len(s) - 1; last > 0 && s[0] == s[last] && (s[0] == '"' || s[0] == '\'') {
		return s[1:last]
	}
	return s
}
