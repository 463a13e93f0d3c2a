// Package crontab reads a crontab as Debian's cron, cronie or busybox does, and spells its lines as jobs or as
// wrapped lines.
//
// It must not open a file, reach a daemon or read the clock. What an expression means to our own scheduler,
// and what makes a zone valid, is for cron/schedule to say.
package crontab

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// MaxFileBytes bounds a crontab.
const MaxFileBytes = 8 << 20

// Every job carries the variables above its line, so the work is the product of the two.
const (
	maxLines         = 50_000
	maxVariables     = 1000
	maxVariableBytes = 64 << 10 // of them all
)

// Busybox stops after this many variables and entries, unless the crontab is root's.
const busyboxUserLines = 255

const blanks = " \t"

// Options says how to read a crontab.
type Options struct {
	// Dialect is cronie unless it is set.
	Dialect Dialect
	// System says that a user stands between each schedule and its command.
	System bool
	// Timezone is the zone of the lines that no CRON_TZ covers.
	Timezone string
	// Path is the crontab's file, if it has one.
	Path string
	// Machine is where the crontab runs.
	Machine Machine
}

// Table is a crontab that has been read.
type Table struct {
	Entries   []*Entry
	Variables []Variable
	LeftOut   []Remark
	// Notes point out where cron does something else than a line seems to say.
	Notes []Remark

	lines []sourceLine
	// leftOutDigests holds the digests of the lines that Parse left out, whose jobs no other line may take.
	leftOutDigests map[string]bool
}

// Remark says something about one line. It never quotes a command or a value, which may be secret.
type Remark struct {
	Line   int    `json:"line"`
	Reason string `json:"reason"`
}

// LimitError says which limit a crontab is past.
type LimitError string

func (e LimitError) Error() string { return string(e) }

// sourceLine is one line as cron sees it.
type sourceLine struct {
	number int
	text   string
	// written holds the file's lines, of which there are several if busybox joins them.
	written []string
}

// reader holds what the lines so far mean for the next.
type reader struct {
	Options
	table     *Table
	variables variables
	// comment is the line above, if it is one.
	comment string
	// statements counts the lines that are neither blank nor comments.
	statements int
	scheduler  schedulerReadings
}

// Parse reads a crontab's text. A line that it cannot take is left out, and spoils no other.
// The whole is refused only with a LimitError or a SystemError.
func Parse(text string, opts Options) (*Table, error) {
	text = withLineFeeds(text)
	if strings.Count(strings.TrimSuffix(text, "\n"), "\n") >= maxLines {
		return nil, LimitError(fmt.Sprintf("has more than the limit of %d lines", maxLines))
	}
	opts.Dialect = cmp.Or(opts.Dialect, Cronie)
	t := &Table{lines: sourceLines(text, opts.Dialect), leftOutDigests: map[string]bool{}}
	r := &reader{Options: opts, table: t, variables: newVariables(), scheduler: schedulerReadings{}}
	for i := range t.lines {
		if err := r.readLine(&t.lines[i]); err != nil {
			return nil, err
		}
	}
	r.noteMissingLineEnd(text)
	if err := r.checkUsers(); err != nil {
		return nil, err
	}
	t.leaveOutRepeatedWraps()
	t.assignNames(t.Entries, map[string]bool{})
	return t, nil
}

// Lines returns a text's lines without their endings.
func Lines(text string) (lines []string) {
	for line := range strings.Lines(withLineFeeds(text)) {
		lines = append(lines, strings.TrimRight(line, "\r\n"))
	}
	return lines
}

// withLineFeeds converts a text whose lines all end in a carriage return alone.
func withLineFeeds(text string) string {
	if strings.Contains(text, "\n") {
		return text
	}
	return strings.ReplaceAll(text, "\r", "\n")
}

// sourceLines splits a text into lines. Busybox alone continues a line that ends in a backslash.
func sourceLines(text string, d Dialect) (lines []sourceLine) {
	all := Lines(text)
	for next := 0; next < len(all); {
		first := next
		joined := []byte(all[next])
		next++
		for d == Busybox && len(joined) > 0 && joined[len(joined)-1] == '\\' {
			joined = joined[:len(joined)-1]
			if next == len(all) {
				break
			}
			joined = append(joined, all[next]...)
			next++
		}
		lines = append(lines, sourceLine{first + 1, string(joined), all[first:next]})
	}
	return lines
}

// Output returns the crontab's lines, with those that Replace has put in.
func (t *Table) Output() (lines []string) {
	for _, line := range t.lines {
		lines = append(lines, line.written...)
	}
	return lines
}

// Replace puts another line in the entry's place.
func (e *Entry) Replace(line string) { e.source.written = []string{line} }

func (t *Table) note(line int, format string, args ...any) {
	t.Notes = append(t.Notes, Remark{line, fmt.Sprintf(format, args...)})
}

func (t *Table) leaveOut(line int, why error) {
	t.LeftOut = append(t.LeftOut, Remark{line, why.Error()})
}

func isStatement(line string) bool {
	content := strings.TrimLeft(line, blanks)
	return content != "" && content[0] != '#'
}

func (r *reader) readLine(line *sourceLine) error {
	above := r.comment
	r.comment = ""
	if strings.Contains(line.text, "\r") {
		r.table.leaveOut(line.number, errors.New("it has a carriage return, which ends no line for cron; "+
			"save the file with LF line ends"))
		return nil
	}
	if !isStatement(line.text) {
		r.readComment(line)
		return nil
	}
	r.statements++
	if r.Dialect == Busybox && r.statements == busyboxUserLines+1 {
		r.table.note(line.number, "unless the crontab is root's, busybox does not read this line or any below it")
	}
	if v, ok := r.readVariable(line); ok {
		r.table.Variables = append(r.table.Variables, v)
		return r.variables.set(v, len(strings.TrimLeft(line.text, blanks)))
	}
	e, err := r.readEntry(line)
	if err != nil {
		r.table.leaveOut(line.number, err)
		r.table.leftOutDigests[e.digest] = true
		return nil
	}
	e.comment = nameIn(above)
	r.table.Entries = append(r.table.Entries, e)
	return nil
}

func (r *reader) readComment(line *sourceLine) {
	r.comment = strings.TrimLeft(line.text, blanks)
	for i, continued := range line.written[1:] {
		if r.comment != "" && isStatement(continued) {
			r.table.leaveOut(line.number+1+i,
				errors.New("the comment above ends in a backslash, so busybox reads this line as part of it"))
		}
	}
}

// noteMissingLineEnd reports what cron makes of a last line without an end. The import takes such a line,
// because an editor or a paste is the likely cause, and a wrapped crontab always ends its lines.
func (r *reader) noteMissingLineEnd(text string) {
	if text == "" || strings.HasSuffix(text, "\n") || r.Dialect == Busybox {
		return
	}
	last := r.table.lines[len(r.table.lines)-1]
	if !isStatement(last.text) {
		return
	}
	ignored := "the line"
	if r.Dialect == Debian {
		ignored = "the whole crontab"
	}
	r.table.note(last.number, "it is read as if it had a line end; without one, %s ignores %s",
		r.Dialect.Title(), ignored)
}
