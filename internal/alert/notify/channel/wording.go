package channel

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
)

const (
	maxNamesShown      = 5
	maxNameCharacters  = 100
	maxTitleCharacters = 250
	// maxDetailCharacters is more than any service shows. It bounds the work of fitting.
	maxDetailCharacters = 64 << 10
	// A cut leaves this much of the detail and of the subject for as long as there is other text to give up.
	keptCharacters = 200
)

// tone is how one kind of message is set apart from the others at a glance.
type tone struct {
	label, emoji string
	teamsColor   string
	// ntfyTag is the name by which ntfy knows the emoji.
	ntfyTag, ntfyPriority string
}

var (
	requestTone = tone{"REQUEST", "📨", "Default", "incoming_envelope", "default"}
	alertTones  = map[Status]tone{
		Raised:   {"ALERT", "🔴", "Attention", "red_circle", "high"},
		Updated:  {"UPDATE", "🟠", "Warning", "orange_circle", "high"},
		Resolved: {"RESOLVED", "✅", "Good", "white_check_mark", "default"},
	}
)

// wording is what a message says to people, as plain text. Every field but the tone may hold users' text.
type wording struct {
	tone
	// subject is one line, with the ref and the title.
	subject string
	detail  string
	// facts has a line each for the machines, the jobs and the run.
	facts   string
	command string
}

func wordingOf(m *Message) wording {
	if m.Alert != nil {
		return alertWording(m.Alert)
	}
	r := m.Request
	w := wording{
		tone:    requestTone,
		subject: subject(r.qualifiedRef()+", for "+r.Recipient, cmp.Or(r.Title, r.Message)),
		facts:   listFact("From", []string{r.From}, 1),
	}
	if message := strings.TrimSpace(printable(r.Message)); !strings.HasSuffix(w.subject, ": "+message) {
		w.detail = message
	}
	return w
}

func alertWording(a *Alert) wording {
	w := wording{
		tone:    cmp.Or(alertTones[a.Status], alertTones[Raised]),
		subject: subject(a.Ref, a.Title),
		detail:  strings.TrimSpace(printable(a.Detail)),
		facts:   joinLines(listFact("Machine", a.Machines, a.MachineCount), listFact("Job", a.Jobs, a.JobCount)),
		command: strings.TrimSpace(printable(a.Command)),
	}
	if a.Status == Resolved {
		if w.detail != "" {
			w.detail = "The alert said: " + w.detail
		}
		w.detail = joinLines(oneLine(a.Resolution), w.detail)
	}
	if run := a.RunUID.String(); !a.RunUID.IsZero() && !strings.Contains(w.command, run) {
		w.facts = joinLines("Run: "+run, w.facts)
	}
	w.detail = cut(w.detail, maxDetailCharacters, characters)
	return w
}

func (r *Request) qualifiedRef() string {
	if r.Ref == "" {
		return r.Project
	}
	return r.Project + "#" + r.Ref
}

func subject(ref, title string) string {
	return cut(oneLine(ref+": "+title), maxTitleCharacters, characters)
}

// listFact returns a line such as "Machines: a, b and 7 more". The names may be only the first of count.
func listFact(noun string, names []string, count int) string {
	count = max(count, len(names))
	if count > 1 {
		noun += "s"
	}
	if list := listNames(names, count); list != "" {
		return noun + ": " + list
	}
	return ""
}

func listNames(names []string, count int) string {
	var shown []string
	for _, name := range names[:min(len(names), maxNamesShown)] {
		shown = append(shown, cut(oneLine(name), maxNameCharacters, characters))
	}
	switch more := max(count, len(names)) - len(shown); {
	case more == 0:
		return strings.Join(shown, ", ")
	case len(shown) == 0:
		return fmt.Sprint(more)
	default:
		return fmt.Sprintf("%s and %d more", strings.Join(shown, ", "), more)
	}
}

func (w wording) headline() string { return w.label + " " + w.subject }

// body is all that follows the headline. The command has a line to itself, so that it can be copied.
func (w wording) body() string {
	if w.command == "" {
		return joinLines(w.detail, w.facts)
	}
	return joinLines(w.detail, w.facts, "To go on:", w.command)
}

// fit shortens the wording until fits is content with it. The command is the last part to be touched.
func (w wording) fit(fits func(wording) bool) wording {
	for _, step := range []struct {
		part *string
		keep int
	}{
		{&w.detail, keptCharacters}, {&w.subject, keptCharacters}, {&w.facts, 0},
		{&w.detail, 0}, {&w.subject, keptCharacters / 4}, {&w.command, 0},
	} {
		*step.part = shorten(*step.part, step.keep, func(shorter string) bool {
			*step.part = shorter
			return fits(w)
		})
	}
	return w
}

// render returns the longest text that layout makes of the wording within the limit.
func (w wording) render(layout func(wording) string, limit int, size func(string) int) string {
	return layout(w.fit(func(shorter wording) bool { return size(layout(shorter)) <= limit }))
}

// pagerDetails returns an alert's parts by name, for a service that lays them out itself.
func pagerDetails(a *Alert, maxBytes int) map[string]string {
	w := alertWording(a)
	details := map[string]string{
		"ref":         a.Ref,
		"cause":       string(a.Cause),
		"description": cut(w.detail, maxBytes, utf8Bytes),
		"machines":    listNames(a.Machines, a.MachineCount),
		"jobs":        listNames(a.Jobs, a.JobCount),
		"command":     cut(w.command, maxBytes, utf8Bytes),
	}
	if !a.RunUID.IsZero() {
		details["run"] = a.RunUID.String()
	}
	return withoutEmpty(details)
}

func withoutEmpty(fields map[string]string) map[string]string {
	maps.DeleteFunc(fields, func(_, value string) bool { return value == "" })
	return fields
}
