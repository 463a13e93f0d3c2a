package crontab

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Debian's crontab refuses a whole file that has a longer command.
const maxCommandBytes = 998

var (
	plainWord = regexp.MustCompile(`^[\w@+:,./-]+$`)
	shellWord = regexp.MustCompile(`(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\])+`)
	quoted    = regexp.MustCompile(`'[^']*'|"(?:[^"\\]|\\.)*"|\\.`)
	// Crons differ on two backslashes in a row, so an empty string parts them.
	escapeForCron = strings.NewReplacer(`'`, `'\''`, `\`, `\''`, "%", `\%`)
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
		if part[0] == '\\' {
			return part[1:]
		}
		return part[1 : len(part)-1]
	})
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

// Wrap returns the entry's line with its command run by `kata cron wrap`, where
// kata is that program's path. A line that is wrapped already stays as it is.
func (e *Entry) Wrap(kata string, flags ...string) (string, error) {
	if e.Wrapped {
		return e.head + e.rawCommand + e.rawInput, nil
	}
	words := slices.Concat([]string{kata, "cron", "wrap"}, flags, []string{e.Name, "--", e.Shell, "-c"})
	for i, word := range words {
		if strings.ContainsAny(word, "\r\n") {
			return "", fmt.Errorf("a crontab cannot hold the line break in %q", word)
		} else if !plainWord.MatchString(word) {
			words[i] = "'" + escapeForCron.Replace(word) + "'"
		}
	}
	// The text is quoted with its escapes in it, so whichever cron this is reads them as it did before.
	command := strings.Join(words, " ") + " " + singleQuote(e.rawCommand) + e.rawInput
	if len(command) > maxCommandBytes {
		return "", fmt.Errorf("wrapped, its command would have %d bytes, and cron takes %d; move it into a script",
			len(command), maxCommandBytes)
	}
	return e.head + command, nil
}

// unwrap takes the job's name and its own command from a line that calls `kata cron wrap`.
func (e *Entry) unwrap() {
	spans := shellWord.FindAllStringIndex(e.Command, -1)
	words := make([]string, len(spans))
	for i, span := range spans {
		words[i] = e.Command[span[0]:span[1]]
	}
	at := 1
	for at+1 < len(words) && (words[at] != "cron" || words[at+1] != "wrap") {
		at++
	}
	name := ""
	for at += 2; at < len(words) && words[at] != "--"; at++ {
		if word := dequote(words[at]); !strings.HasPrefix(word, "--") {
			name = word
		} else if word != "--json" && !strings.Contains(word, "=") {
			at++ // the flag's value
		}
	}
	if name == "" || at+1 >= len(words) {
		return
	}
	e.Name = name
	e.Wrapped = true
	if rest := words[at+1:]; len(rest) == 3 && rest[1] == "-c" && rest[2] == singleQuote(dequote(rest[2])) {
		e.Shell, e.Command = dequote(rest[0]), dequote(rest[2])
		return
	}
	// What comes before the program, such as a cd, is part of the work.
	start := slices.IndexFunc(words, func(word string) bool { return strings.HasSuffix(dequote(word), "kata") })
	e.Command = e.Command[:spans[min(max(start, 0), at)][0]] + e.Command[spans[at+1][0]:]
}
