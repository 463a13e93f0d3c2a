package crontab

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// Machine tells a user's name from a program's. Without its functions, it knows none of either.
type Machine struct {
	Name    string
	HasUser func(name string) bool
	// HasProgram also looks in the directories of the crontab's own PATH.
	HasProgram func(name, crontabPath string) bool
}

func (m Machine) hasUser(name string) bool { return m.HasUser != nil && m.HasUser(name) }

func (m Machine) hasProgram(name string, e *Entry) bool {
	return m.HasProgram != nil && m.HasProgram(name, e.Env["PATH"])
}

// SystemError refuses a crontab that names users, and was not read as one that does.
type SystemError struct{ Line int }

func (e SystemError) Error() string {
	return fmt.Sprintf("looks like a system crontab, since line %d has a user before its command", e.Line)
}

var (
	// These are users on most machines and programs on none, so they are known in another machine's crontab too.
	commonUsers   = []string{"root", "www-data", "nobody", "apache"}
	shellBuiltins = []string{"cd", "test", "[", "command", "if", "for", "exec", "export", ".", "(", "{", "umask"}
	userColumn    = regexp.MustCompile(`(?i)^\s*#.*\s(dow|\*)\s+user(-?name)?\s+command`)
	commandStart  = regexp.MustCompile(`^(-n[ \t]+)?[^-<>|&;#]`)
)

// checkUsers finds lines whose first word is a user where a program is expected, or the other way round.
// Wrapping either would stop a job that works.
func (r *reader) checkUsers() error {
	t := r.table
	mistaken := map[*Entry]error{}
	if r.System {
		for _, e := range t.Entries {
			isUser := slices.Contains(commonUsers, e.User) || r.Machine.hasUser(e.User)
			switch {
			case isUser:
			case slices.Contains(shellBuiltins, e.User) || r.Machine.hasProgram(e.User, e):
				mistaken[e] = fmt.Errorf("%s is a program here, and no user; leave out --system for a user's crontab",
					e.User)
			case r.Machine.HasUser != nil:
				t.note(e.Line, "this machine has no user %s; if that is a program, leave out --system", e.User)
			}
		}
	} else {
		allFit := !slices.ContainsFunc(t.Entries, func(e *Entry) bool { return !e.fitsSystemForm() })
		labelled := allFit && r.isLabelledSystem()
		withUser := slices.DeleteFunc(slices.Clone(t.Entries), func(e *Entry) bool { return !r.namesUser(e, labelled) })
		if len(withUser) > 0 && (allFit || 2*len(withUser) >= len(t.Entries)) {
			return SystemError{withUser[0].Line}
		}
		for _, e := range withUser {
			mistaken[e] = errors.New("it has a user before its command, which only a crontab for --system has")
		}
		for _, e := range t.Entries {
			if mistaken[e] == nil && r.mayNameUnknownUser(e) {
				t.note(e.Line, "its first word is no program on this machine; if it is a user, pass --system")
			}
		}
	}
	t.Entries = slices.DeleteFunc(t.Entries, func(e *Entry) bool {
		if mistaken[e] != nil {
			t.leaveOut(e.Line, mistaken[e])
			t.leftOutDigests[e.digest] = true
		}
		return mistaken[e] != nil
	})
	return nil
}

func (e *Entry) fitsSystemForm() bool {
	first, rest := field(e.rawCommand)
	return userName.MatchString(first) && commandStart.MatchString(rest)
}

// isLabelledSystem reports whether the file's place or its column heads are those of a system crontab.
func (r *reader) isLabelledSystem() bool {
	hasUserColumn := func(line sourceLine) bool { return userColumn.MatchString(line.text) }
	return r.Path == "/etc/crontab" || path.Base(path.Dir(r.Path)) == "cron.d" ||
		slices.ContainsFunc(r.table.lines, hasUserColumn)
}

// namesUser reports whether the line's command starts with a user. Many accounts share a name with a program
// or a script, such as mail and backup, so an account counts only if a program follows it and it is none itself.
func (r *reader) namesUser(e *Entry, labelled bool) bool {
	first, rest := field(e.rawCommand)
	second, _ := field(cronieMailOption.ReplaceAllLiteralString(rest, ""))
	switch {
	case !e.fitsSystemForm() || slices.Contains(shellBuiltins, first):
		return false
	case slices.Contains(commonUsers, first):
		return true
	case !labelled && !r.Machine.hasUser(first) || r.Machine.hasProgram(first, e):
		return false
	default:
		isShellSyntax := slices.Contains(shellBuiltins, second) || strings.HasPrefix(second, "(") ||
			attemptedAssignment.MatchString(second)
		return labelled || isShellSyntax || r.Machine.hasProgram(second, e)
	}
}

// mayNameUnknownUser reports whether a command starts with a word that is nothing here, and goes on with a program.
func (r *reader) mayNameUnknownUser(e *Entry) bool {
	first, rest := field(e.rawCommand)
	second, _ := field(rest)
	return e.fitsSystemForm() && !slices.Contains(shellBuiltins, first) &&
		!r.Machine.hasProgram(first, e) && r.Machine.hasProgram(second, e)
}
