package crontab

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// inheritedShell is the shell that busybox runs a line under if the crontab names none. Only busybox knows
// which that is, and it says so in SHELL.
const inheritedShell = `"${SHELL:-/bin/sh}"`

var (
	// Crons differ on two backslashes in a row, so an empty string parts them.
	escapeForVixie   = strings.NewReplacer(`'`, `'\''`, `\`, `\''`, "%", `\%`)
	escapeForBusybox = strings.NewReplacer(`'`, `'\''`, "#", `'`+hashSign+`'`)
	// The other crons' wrapped lines have their input right after the quoted command.
	inputAfterQuote = regexp.MustCompile(`^ \S+ -c '(?:[^']|'\\'')*'%`)
)

// Wrap returns the entry's line with its command run by `kata cron wrap`, where
// kata is that program's path. The command of a line that is wrapped already stays as it is.
func (e *Entry) Wrap(kata string, flags ...string) (string, error) {
	if e.Wrapped {
		return e.head + e.rawCommand + e.tail, nil
	}
	// The line's own shell reads the wrapped command. In fish, a backslash escapes even within single quotes.
	shell := path.Base(e.Shell)
	if !strings.Contains(shell, "sh") || shell == "fish" && strings.Contains(e.Command, `\`) {
		return "", errors.New("the SHELL above it would not read the wrapped line as sh does")
	}
	if strings.HasPrefix(e.Name, "-") {
		return "", fmt.Errorf("the wrapper would take the name of its job, %q, for a flag; rename the job", e.Name)
	}
	escape := escapeForVixie
	if e.dialect == Busybox {
		escape = escapeForBusybox
	}
	words := slices.Concat([]string{kata, "cron", "wrap"}, flags, []string{e.Name, "--", e.Shell})
	for i, word := range words {
		if strings.ContainsAny(word, "\r\n") {
			return "", fmt.Errorf("a crontab cannot hold the line break in %q", word)
		} else if !plainWord.MatchString(word) {
			words[i] = "'" + escape.Replace(word) + "'"
		}
	}
	if e.inheritsShell {
		words[len(words)-1] = inheritedShell
	}
	// The text is quoted with its escapes in it, so cron reads them as it did before.
	command := strings.Join(words, " ") + " -c " + singleQuote(e.rawCommand) + e.tail
	size := len(command)
	if e.User != "" {
		size += len(e.head) - len(strings.TrimRight(e.head, blanks)) - 1 // see readCommand
	}
	if limit := e.dialect.maxCommandBytes(); size > limit {
		return "", fmt.Errorf("wrapped, its command would have %d bytes, and %s takes %d; move it into a script",
			size, e.dialect.Title(), limit)
	}
	return e.head + command, nil
}

// unwrap takes the job's name and its own command from a line that calls `kata cron wrap`.
func (e *Entry) unwrap() error {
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
		return nil
	}
	e.Name = name
	e.Wrapped = true
	cutAtHash := hasOpenQuote(e.Command) && strings.Contains(e.tail, "#")
	if e.dialect == Busybox && (cutAtHash || inputAfterQuote.MatchString(e.Command[spans[at][1]:])) {
		return errors.New("it was wrapped for another cron, and busybox reads its % or # otherwise; " +
			"put back the line unwrapped")
	}
	if rest := words[at+1:]; len(rest) == 3 && rest[1] == "-c" && rest[2] == singleQuote(dequote(rest[2])) {
		e.Command = dequote(rest[2])
		if rest[0] != inheritedShell {
			e.Shell = dequote(rest[0])
		}
		return nil
	}
	// What comes before the program, such as a cd, is part of the work.
	start := slices.IndexFunc(words, func(word string) bool { return strings.HasSuffix(dequote(word), "kata") })
	e.Command = e.Command[:spans[min(max(start, 0), at)][0]] + e.Command[spans[at+1][0]:]
	return nil
}
