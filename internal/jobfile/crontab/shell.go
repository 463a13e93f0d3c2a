package crontab

import (
	"fmt"
	"regexp"
	"strings"
)

// hashSign makes the shell produce a #, which busybox would take for a comment even in quotes.
const hashSign = `"$(printf '\043')"`

var (
	plainWord = regexp.MustCompile(`^[\w@+:,./-]+$`)
	shellWord = regexp.MustCompile(`(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\])+`)
	quoted    = regexp.MustCompile(`'[^']*'|"(?:[^"\\]|\\.)*"|\\.`)
)

func quote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return singleQuote(word)
}

func singleQuote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

func dequote(word string) string {
	return quoted.ReplaceAllStringFunc(word, func(part string) string {
		switch {
		case part == hashSign:
			return "#"
		case part[0] == '\\':
			return part[1:]
		default:
			return part[1 : len(part)-1]
		}
	})
}

func hasOpenQuote(command string) bool {
	return strings.ContainsAny(quoted.ReplaceAllLiteralString(command, ""), `'"`)
}

// script returns a command for /bin/sh that does what cron does for the entry.
// If its line names a user, it refuses to run as another, unless anyUser is set.
func (e *Entry) script(anyUser bool) string {
	script := e.Command
	if e.Shell != defaultShell || e.Input != "" {
		script = quote(e.Shell) + " -c " + quote(script)
	}
	if e.Input != "" {
		script = "printf %s " + quote(e.Input) + " | " + script
	}
	if e.Env["HOME"] != "" {
		script = `cd "$HOME" || exit; ` + script
	}
	if e.User != "" && !anyUser {
		refusal := quote("this job needs a runner of the user " + e.User)
		script = fmt.Sprintf(`[ "$(id -un)" = %s ] || { echo %s >&2; exit 126; }; %s`, quote(e.User), refusal, script)
	}
	return script
}
