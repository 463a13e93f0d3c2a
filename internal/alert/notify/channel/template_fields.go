package channel

import (
	"time"

	"github.com/katacron/katacron/proto"
)

// templateFields is what a template sees. The manual lists it. It is flat, and a field that does not
// apply is empty, so that one template serves every kind of message.
type templateFields struct {
	ID, Status, Ref, Project, Title, Headline, Text string
	Time                                            string

	Recipient, From, Message string

	Key, Job, Cause, Detail, Run, Command, Resolution, Since string
	Machines, Jobs                                           []string
	MachineCount, JobCount                                   int
}

func templateFieldsOf(m *Message) templateFields {
	w := wordingOf(m)
	f := templateFields{
		ID:       m.ID,
		Time:     m.Time.UTC().Format(time.RFC3339),
		Headline: w.headline(),
		Text:     joinLines(w.headline(), w.body()),
	}
	if r := m.Request; r != nil {
		f.Status, f.Ref, f.Project, f.Title = "request", r.qualifiedRef(), r.Project, r.Title
		f.Recipient, f.From, f.Message = r.Recipient, r.From, printable(r.Message)
	}
	if a := m.Alert; a != nil {
		f.Status, f.Ref, f.Project, f.Title = string(a.Status), a.Ref, a.Project, a.Title
		f.Key, f.Job, f.Cause, f.Resolution = a.Key, a.Job, string(a.Cause), a.Resolution
		f.Detail, f.Command = printable(a.Detail), w.command
		f.Machines, f.MachineCount = a.Machines, max(a.MachineCount, len(a.Machines))
		f.Jobs, f.JobCount = a.Jobs, max(a.JobCount, len(a.Jobs))
		f.Since = a.Since.UTC().Format(time.RFC3339)
		if !a.RunUID.IsZero() {
			f.Run = a.RunUID.String()
		}
	}
	return f
}

type templateSample struct {
	name    string
	message Message
}

// templateSamples returns a message of each kind, so that a template's mistakes show at the start and
// not at the first alert.
func templateSamples() []templateSample {
	const text = "a \"sample\" \\ text"
	job := proto.Alert{
		Ref: "fleet#k7m2", Project: "fleet", Job: "backup", Cause: proto.AlertFailing, Title: text,
		Machines: []string{"web-1", "web-2"}, MachineCount: 2, Jobs: []string{"backup", "prune"}, JobCount: 2,
		Detail: text + "\n" + text, Command: "kata status",
	}
	daemon := proto.Alert{Ref: "daemon/disk", Cause: proto.AlertDisk, Title: text}
	request := proto.InboxRequest{Ref: "k7m2", Title: text, Slot: proto.Slot{From: "ann", Message: text}}
	return []templateSample{
		{"an alert", Message{Alert: &Alert{Alert: job, Key: "key", Status: Raised}}},
		{"an update", Message{Alert: &Alert{Alert: job, Key: "key", Status: Updated}}},
		{"a recovery", Message{Alert: &Alert{Alert: job, Key: "key", Status: Resolved, Resolution: text}}},
		{"an alert without a job or machine", Message{Alert: &Alert{Alert: daemon, Key: "key", Status: Raised}}},
		{"an inbox request", Message{Request: &Request{Project: "fleet", Recipient: "ops", InboxRequest: request}}},
	}
}
