package crontab

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/katacron/katacron/cron/schedule"
)

// Entry is a line that runs a command.
type Entry struct {
	Line int
	Name string
	// Cron is an expression that our scheduler fires when cron fires the line.
	Cron, Timezone string
	User           string
	Shell          string
	// Command and Input are what the shell gets, once cron has dealt with percent signs and backslashes.
	Command, Input string
	// Env holds the variables that cron sets for the line and a job can carry. Entries share it.
	Env map[string]string
	// Wrapped says that the line already runs Command through `kata cron wrap Name`.
	Wrapped bool

	dialect Dialect
	source  *sourceLine
	timing  timing
	identity
	// comment is the name that a comment gives the line, if one does.
	comment string
	// inheritsShell says that the line runs under the shell that busybox itself was started from.
	inheritsShell bool
	// The line as written is head, rawCommand and tail. The tail is the input from its percent sign on or,
	// under busybox, a comment.
	head, rawCommand, tail string
}

// timing is what cron does about a line's runs that no expression says.
type timing struct {
	// WallClock says that cron makes no allowance for daylight saving.
	WallClock bool `json:"wall_clock,omitzero"`
	// NoOverlap says that cron skips an occurrence while the line's last run goes on.
	NoOverlap bool `json:"no_overlap,omitzero"`
	// DelayMinutes is the longest that cron may start after an occurrence.
	DelayMinutes int `json:"delay_minutes,omitzero"`
}

const (
	weekdayItem = `(?:[*?\d]+l?|l|(?:sun|mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?)(?:day|l)?)`
	// Schedulers with a field for seconds end in a weekday or a year, where cron expects the command.
	sixthFieldPattern = `(?i)^(?:~|` + weekdayItem + `(?:[-,/#~]` + weekdayItem + `)*|[*?/,\d-]+)$`
)

var (
	sixthField    = regexp.MustCompile(sixthFieldPattern)
	scheduleStart = regexp.MustCompile(`^[-@*~\d]`)
	// A format such as date's has a percent sign that was not meant to end the command.
	openFormat = regexp.MustCompile(`\+["']?$`)
)

// field cuts off the first word, and the blanks after it.
func field(s string) (word, rest string) {
	s = strings.TrimLeft(s, blanks)
	if i := strings.IndexAny(s, blanks); i >= 0 {
		return s[:i], strings.TrimLeft(s[i:], blanks)
	}
	return s, ""
}

// cutSchedule cuts off an @-word or up to five fields, less the dash that keeps a line out of cronie's log.
func cutSchedule(line string) (words []string, rest string) {
	first, rest := field(line)
	words = []string{strings.TrimPrefix(first, "-")}
	for len(words) < len(timeFields) && rest != "" && !strings.HasPrefix(words[0], "@") {
		var word string
		word, rest = field(rest)
		words = append(words, word)
	}
	return words, rest
}

// hiddenCharacter names the first character that looks like a space or like nothing, and is neither to cron.
func hiddenCharacter(s string) error {
	for _, r := range s {
		switch {
		case r == '\u00a0', r == '\u202f', r == '\u2007':
			return fmt.Errorf("a no-break space (%U), which cron and the shell do not take for a space", r)
		case r != ' ' && r != '\t' && unicode.In(r, unicode.White_Space, unicode.Cc, unicode.Cf):
			return fmt.Errorf("an invisible character (%U), which cron and the shell take for text", r)
		}
	}
	return nil
}

// readEntry returns the entry also with an error, so that the line can be told from others.
func (r *reader) readEntry(line *sourceLine) (*Entry, error) {
	e := &Entry{
		Line:     line.number,
		Timezone: r.Timezone,
		Shell:    r.variables.values["SHELL"],
		Env:      r.variables.env,
		dialect:  r.Dialect,
		source:   line,
	}
	e.identity = identify(line.text, e.Shell, r.System)
	if !utf8.ValidString(line.text) || strings.ContainsRune(line.text, 0) {
		return e, errors.New("it is not UTF-8 text; convert the file with iconv")
	}
	words, rest := cutSchedule(line.text)
	if err := r.checkShape(line.text, words, rest); err != nil {
		return e, err
	}
	if err := r.readZone(e); err != nil {
		return e, err
	}
	times, err := r.readSchedule(words, e.commandHash)
	if err != nil {
		return e, err
	}
	e.Cron = times.expression
	if err := r.readCommand(e, rest, words[0][0] == '@'); err != nil {
		return e, err
	}
	if e.Wrapped {
		e.digest = digest(strings.Join(words, " "), e.User, e.Shell, e.Command, e.Input)
	}
	if times.pinned != nil {
		indent, _, _ := strings.Cut(line.text, words[0])
		e.head = indent + strings.Join(times.pinned, " ") + " " + e.head[len(line.text)-len(rest):]
	}
	e.timing.DelayMinutes = min(e.timing.DelayMinutes+times.delayMinutes, maxDelayMinutes)
	for _, note := range times.notes {
		r.table.note(e.Line, "%s", note)
	}
	r.noteCommand(e)
	return e, nil
}

// checkShape finds the mistakes that an error about one field would hide.
func (r *reader) checkShape(line string, words []string, rest string) error {
	content := strings.TrimLeft(line, blanks)
	next, _ := field(rest)
	if err := hiddenCharacter(strings.Join(words, " ") + next); err != nil {
		return fmt.Errorf("it has %w; type the line again", err)
	}
	attempt := attemptedAssignment.FindStringSubmatch(content)
	switch {
	case attempt != nil && attempt[1] != "":
		return r.Dialect.refuses("a crontab sets a variable without export")
	case attempt != nil:
		return r.Dialect.refuses("a value that starts with a quote must end at the next such quote")
	case !scheduleStart.MatchString(content):
		return r.Dialect.refuses("it starts with neither a schedule nor a variable")
	case content[0] == '-' && r.Dialect != Cronie:
		return r.Dialect.refuses("only cronie takes a dash before the schedule")
	case strings.HasPrefix(words[0], "@"):
		return nil
	case len(words) < len(timeFields):
		return r.Dialect.refuses("it has fewer than five fields and a command")
	case r.Dialect == Busybox && strings.Contains(strings.Join(words, " "), "#"):
		return r.Dialect.refuses("a # in the schedule starts a comment")
	case sixthField.MatchString(next):
		return errors.New("its schedule has a sixth field, and cron takes five: minute, hour, day, month and weekday")
	default:
		return nil
	}
}

// readZone sets the entry's zone, and whatever else its dialect has to say about the time of a run.
func (r *reader) readZone(e *Entry) error {
	switch r.Dialect {
	case Busybox:
		e.timing = timing{WallClock: true, NoOverlap: true}
	case Cronie:
		e.timing.DelayMinutes = r.variables.delayMinutes()
		if zone := r.variables.values["CRON_TZ"]; zone != "" {
			e.Timezone = zone
			e.timing.WallClock = true // cronie allows only for the jumps of the machine's own zone
		}
	}
	if _, err := schedule.Zone(e.Timezone); err != nil {
		return fmt.Errorf("CRON_TZ above it: %w", err)
	}
	return nil
}

// noteCommand points out where the shell gets less than the line seems to give it, or something else.
func (r *reader) noteCommand(e *Entry) {
	if err := hiddenCharacter(e.Command); err != nil {
		r.table.note(e.Line, "its command has %v", err)
	}
	switch {
	case e.tail == "" || e.Wrapped:
	case r.Dialect != Busybox && openFormat.MatchString(e.Command):
		r.table.note(e.Line, `%s ends the command at its first %%; write \%% for a percent sign`, r.Dialect.Title())
	case r.Dialect != Busybox && strings.TrimRight(e.tail, blanks) != e.tail:
		r.table.note(e.Line, "the blanks at its end are part of the command's input, as they are under cron")
	case r.Dialect == Busybox && (e.tail[0] == '#' || hasOpenQuote(e.Command)) && strings.Contains(e.tail, "#"):
		r.table.note(e.Line, "busybox ends the command at its first #, even in a word or in quotes")
	}
}
