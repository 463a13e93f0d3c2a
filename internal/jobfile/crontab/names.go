package crontab

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/proto"
)

// A longer comment is an explanation, and not a name.
const maxNameChars = 60

var (
	columnHeads = regexp.MustCompile(`(?i)^(m|min|minute)\W+(h|hr|hour)\W`)
	// These start a schedule that some cron reads, though our scheduler may not.
	commentedFields = regexp.MustCompile(`^([\d*~/,-]+[ \t]+){3}`)
	// A generated name is a stem, a hash and, for lines that are alike, a number.
	generatedName        = regexp.MustCompile(`^(.*)-([0-9a-f]{6})(?:-\d+)?$`)
	identityInputEscapes = strings.NewReplacer(`\\`, `\\`, `\%`, "%", "%", "\n")
)

const nameHashChars = 6

// nameIn returns the name that a comment gives the line below it, or "".
func nameIn(comment string) string {
	text := strings.TrimLeft(comment, "# \t")
	words, _ := cutSchedule(text)
	_, err := schedule.Parse(strings.Join(words, " "), schedule.Options{})
	isSchedule := err == nil || len(words) == len(timeFields) && commentedFields.MatchString(text)
	commentedOut := isSchedule || strings.HasPrefix(text, "@") || assignment.MatchString(text)
	if commentedOut || columnHeads.MatchString(text) {
		return ""
	}
	name := strings.Join(strings.Fields(strings.Trim(strings.TrimPrefix(text, "Ansible: "), "#-=*_.: \t")), " ")
	// Commands would take a name that reads as a ULID for one.
	if _, err := proto.ParseUID(name); err == nil {
		return ""
	}
	if !utf8.ValidString(name) || utf8.RuneCountInString(name) > maxNameChars ||
		!strings.ContainsFunc(name, unicode.IsLetter) || strings.ContainsFunc(name, unicode.IsControl) {
		return ""
	}
	return name
}

func digest(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:8])
}

// identity tells a line from others. It comes from the line as written, so it is the same in every dialect.
// Jobs store these hashes, in their options and their names, and a later import finds its jobs by them.
type identity struct {
	// digest covers the schedule, the user, the shell, the command and the input.
	digest string
	// commandHash covers the user, the command and the input, and scheduleHash those and the schedule.
	commandHash, scheduleHash string
}

func identify(line, shell string, system bool) identity {
	words, rest := cutSchedule(line)
	expression, user := strings.Join(words, " "), ""
	if system {
		user, rest = field(rest)
	}
	command, input := commandAndInput(rest)
	// Blanks at the line's end, which nobody sees, do not change its name.
	bareCommand, bareInput := commandAndInput(trimCommand(rest))
	return identity{
		digest:       digest(expression, user, shell, command, input),
		commandHash:  digest(user, bareCommand, bareInput)[:nameHashChars],
		scheduleHash: digest(user, bareCommand, bareInput, expression)[:nameHashChars],
	}
}

// commandAndInput is the reading that the hashes of stored jobs rest on, so it must not change.
func commandAndInput(s string) (command, input string) {
	command, input = cutInput(s)
	input = identityInputEscapes.Replace(strings.TrimPrefix(input, "%"))
	if input != "" && !strings.HasSuffix(input, "\n") {
		input += "\n"
	}
	return cronieEscapes.Replace(command), input
}

func (t *Table) leaveOutRepeatedWraps() {
	firstLine := map[string]int{}
	t.Entries = slices.DeleteFunc(t.Entries, func(e *Entry) bool {
		if !e.Wrapped {
			return false
		}
		first, repeated := firstLine[e.Name]
		if repeated {
			t.leaveOut(e.Line, fmt.Errorf("line %d reports to the job %q too, and a job has one schedule",
				first, e.Name))
		} else {
			firstLine[e.Name] = e.Line
		}
		return repeated
	})
}

// assignNames gives each of the entries a name that is not taken, unless it is wrapped and has one. None depends
// on a line's number, and none on its schedule unless two lines run the same command.
func (t *Table) assignNames(entries []*Entry, taken map[string]bool) {
	for _, e := range t.Entries {
		if e.Wrapped {
			taken[e.Name] = true
		}
	}
	repeats := map[string]int{}
	for _, e := range entries {
		if e.Wrapped {
			continue
		}
		e.Name = e.comment
		stem := cmp.Or(e.comment, strings.TrimPrefix(e.User+"-"+programIn(e.Command), "-"))
		if e.Name == "" || taken[e.Name] {
			e.Name = stem + "-" + e.commandHash
		}
		if taken[e.Name] {
			e.Name = stem + "-" + e.scheduleHash
		}
		for base := e.Name; taken[e.Name]; repeats[base]++ {
			e.Name = fmt.Sprintf("%s-%d", base, repeats[base]+2)
		}
		taken[e.Name] = true
	}
}
