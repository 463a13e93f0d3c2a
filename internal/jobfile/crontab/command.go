package crontab

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	userName = regexp.MustCompile(`^\w[\w.@-]*\$?$`)
	// With -n, cronie mails a command's output only if it fails.
	cronieMailOption = regexp.MustCompile(`^-n[ \t]+`)

	debianEscapes = strings.NewReplacer(`\\`, `\`, `\%`, "%")
	// A pair of backslashes is listed so that its second escapes nothing.
	cronieEscapes = strings.NewReplacer(`\\`, `\\`, `\%`, "%")
	// In the input, a backslash escapes a percent sign even if it follows another backslash.
	inputEscapes = strings.NewReplacer(`\%`, "%", "%", "\n")
)

// readCommand reads what follows the schedule.
func (r *reader) readCommand(e *Entry, rest string, afterAtWord bool) error {
	// Debian's cron counts the blanks after a user, but for the first, as part of the command.
	size := len(rest)
	if r.System {
		e.User, rest = field(rest)
		if !userName.MatchString(e.User) {
			return errors.New("no user follows the schedule; leave out --system for a user's crontab")
		}
		size -= len(e.User) + 1
	}
	if r.Dialect == Cronie {
		rest = cronieMailOption.ReplaceAllLiteralString(rest, "")
	}
	if r.Dialect != Debian {
		size = len(rest)
	}
	if limit := r.Dialect.maxCommandBytes(); size > limit {
		return r.Dialect.refuses("its command has more than %d bytes", limit)
	}
	e.head = strings.TrimSuffix(e.source.text, rest)
	switch r.Dialect {
	case Busybox:
		e.rawCommand, e.tail = cutBusyboxComment(rest, afterAtWord)
		e.Command = e.rawCommand
		e.inheritsShell = !r.variables.setsShell
	case Debian:
		e.rawCommand, e.tail = cutInput(rest)
		e.Command, e.Input = debianEscapes.Replace(e.rawCommand), inputOf(e.tail)
	default:
		e.rawCommand, e.tail = cutInput(rest)
		e.Command, e.Input = cronieEscapes.Replace(e.rawCommand), inputOf(e.tail)
	}
	if err := r.checkShell(e.Shell); err != nil {
		return err
	}
	if err := e.unwrap(); err != nil {
		return err
	}
	e.Command = trimCommand(e.Command)
	return e.checkCommand()
}

// checkShell leaves out a line that cron cannot start. Only busybox may look for a shell on the PATH.
func (r *reader) checkShell(shell string) error {
	if strings.HasPrefix(shell, "/") || r.Dialect == Busybox && plainWord.MatchString(shell) {
		return nil
	}
	return fmt.Errorf("%s cannot start the SHELL above it; write the shell's full path, without quotes",
		r.Dialect.Title())
}

func (e *Entry) checkCommand() error {
	switch {
	case !isStatement(e.Command):
		return errors.New("it has no command")
	case e.Wrapped && e.Command[0] == '-':
		return errors.New("the wrapper is given an option in place of a command; put back the line unwrapped")
	case e.dialect != Cronie && cronieMailOption.MatchString(e.Command):
		return fmt.Errorf("only cronie takes -n before a command; under %s the shell fails on it", e.dialect.Title())
	case e.Command[0] == '-':
		return errors.New("its command starts with a dash, and the only option that any cron takes is one -n")
	case e.Command[0] == '*' && !e.Wrapped:
		return errors.New("its command starts with *, like a field too many")
	default:
		return nil
	}
}

// trimCommand drops the blanks at a command's end, which mean nothing to a shell unless one is escaped.
func trimCommand(command string) string {
	if trimmed := strings.TrimRight(command, blanks); !strings.HasSuffix(trimmed, `\`) {
		return trimmed
	}
	return command
}

// cutBusyboxComment cuts before the first # and the blanks before it. After an @-word, busybox leaves
// that to the shell.
func cutBusyboxComment(s string, afterAtWord bool) (command, comment string) {
	if afterAtWord {
		return s, ""
	}
	command, _, _ = strings.Cut(s, "#")
	command = strings.TrimRight(command, blanks)
	return command, s[len(command):]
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

// inputOf returns what the command reads. Cron ends its last line, unless that holds only backslashes.
func inputOf(raw string) string {
	input := inputEscapes.Replace(strings.TrimPrefix(raw, "%"))
	if text := strings.TrimRight(input, `\`); text != "" && !strings.HasSuffix(text, "\n") {
		input += "\n"
	}
	return input
}
