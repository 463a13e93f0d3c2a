package crontab

import (
	"bytes"
	"fmt"
	"strings"
)

// Dialect is the cron whose reading of a crontab the import follows.
type Dialect string

// The dialects.
const (
	Debian  Dialect = "debian"
	Cronie  Dialect = "cronie"
	Busybox Dialect = "busybox"
)

// ParseDialect reads a dialect's name, in any case.
func ParseDialect(name string) (Dialect, error) {
	switch d := Dialect(strings.ToLower(name)); d {
	case Debian, Cronie, Busybox:
		return d, nil
	default:
		return "", fmt.Errorf("must be debian, cronie or busybox, not %q", name)
	}
}

// DialectOf tells a cron daemon by a text that only its program holds, since distributions install
// different crons under one name. It returns "" for any other program.
func DialectOf(program []byte) Dialect {
	switch {
	case bytes.Contains(program, []byte("BusyBox")):
		return Busybox
	case bytes.Contains(program, []byte("this crontab file will be ignored")):
		return Debian
	case bytes.Contains(program, []byte("RANDOM_DELAY")):
		return Cronie
	default:
		return ""
	}
}

// Title names the cron in a sentence.
func (d Dialect) Title() string {
	if d == Debian {
		return "Debian's cron"
	}
	return string(d)
}

// maxCommandBytes bounds a command together with its input. Busybox has no limit of its own, but Linux
// passes no longer argument to a shell.
func (d Dialect) maxCommandBytes() int {
	if d == Debian {
		return 998
	}
	return 128<<10 - 1
}

// refuses returns the error for a line that this cron does not accept.
func (d Dialect) refuses(format string, args ...any) error {
	what := fmt.Sprintf(format, args...)
	if d == Debian {
		return fmt.Errorf("%s; Debian's cron refuses a whole crontab that has such a line", what)
	}
	return fmt.Errorf("%s; %s does not run such a line", what, d)
}
