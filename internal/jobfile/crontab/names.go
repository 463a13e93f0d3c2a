package crontab

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path"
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
	program     = regexp.MustCompile(`^\w[\w.+-]{0,39}$`)
	// A command that starts with one of these only prepares for the next command.
	preludes = []string{"cd", "test", "[", "command", "sleep", "source", ".", "export"}
	// These words come before the one that says what a command does.
	prefixes = []string{"exec", "env", "nice", "nohup", "sudo", "sh", "bash", "{"}
)

// nameIn returns the name that a comment gives the line below it, or "".
func nameIn(comment string) string {
	text := strings.TrimLeft(comment, "# \t")
	expression, _ := cutSchedule(text)
	_, err := schedule.Parse(expression, schedule.Options{})
	commentedOut := err == nil || strings.HasPrefix(text, "@") || assignment.MatchString(text)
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

func programIn(command string) string {
	for part := range strings.FieldsFuncSeq(command, func(r rune) bool { return strings.ContainsRune(";&|()", r) }) {
		for word := range strings.FieldsSeq(part) {
			base := path.Base(strings.Trim(word, `"'`))
			if slices.Contains(preludes, base) {
				break
			}
			looksLikeProgram := program.MatchString(base) && unicode.IsLetter(rune(base[0]))
			if looksLikeProgram && !strings.ContainsAny(word, "=<>") && !slices.Contains(prefixes, base) {
				return base
			}
		}
	}
	return "job"
}

func digest(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:8])
}

// assignNames gives each entry a name of its own. None depends on a line's
// number, and none on its schedule unless two lines run the same command.
func (t *Table) assignNames() {
	taken, repeats := map[string]int{}, map[string]int{}
	t.Entries = slices.DeleteFunc(t.Entries, func(e *Entry) bool {
		first := taken[e.Name]
		if e.Wrapped && first == 0 {
			taken[e.Name] = e.Line
		} else if e.Wrapped {
			reason := fmt.Sprintf("line %d reports to the job %q too, and a job has one schedule", first, e.Name)
			t.LeftOut = append(t.LeftOut, Remark{e.Line, reason})
		}
		return e.Wrapped && first != 0
	})
	for _, e := range t.Entries {
		if e.Wrapped {
			continue
		}
		stem := cmp.Or(e.Name, strings.TrimPrefix(e.User+"-"+programIn(e.Command), "-"))
		if e.Name == "" || taken[e.Name] != 0 {
			e.Name = stem + "-" + digest(e.User, e.Command, e.Input)[:6]
		}
		if taken[e.Name] != 0 {
			e.Name = stem + "-" + digest(e.User, e.Command, e.Input, e.Cron)[:6]
		}
		for base := e.Name; taken[e.Name] != 0; repeats[base]++ {
			e.Name = fmt.Sprintf("%s-%d", base, repeats[base]+2)
		}
		taken[e.Name] = e.Line
	}
}
