package console

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/jobfile"
	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

// The editor's JSON is the whole definition, and its fields are a view of the common parts. A form also says what its
// fields were showing, and only those that differ from that are written into the definition. So an edit of the JSON
// is never undone by a field that nobody has touched.

// fieldMapper turns a definition into the editor's fields, and back.
type fieldMapper struct {
	*Console
	view    *fold.View
	project proto.UID
	// savedTrigger is that of the job as it is stored.
	savedTrigger proto.Trigger
}

// These are the values of the field "work" that have a field of their own.
const (
	workCommand  = "command"
	workPrompt   = "prompt"
	workWorkflow = "workflow"
)

func workOf(a *proto.Action) string {
	switch {
	case a.Kind == proto.ActionNotify:
		return "notify"
	case a.Function != nil:
		return "function"
	case a.Prompt != "":
		return workPrompt
	case !a.WorkflowUID.IsZero():
		return workWorkflow
	default:
		return workCommand
	}
}

func (m *fieldMapper) fieldsOf(d *proto.JobDefinition) url.Values {
	var at, retries string
	if !d.Trigger.At.IsZero() {
		at = m.localTime(d.Trigger.At)
	}
	if d.Runner.Retries != 0 {
		retries = strconv.FormatInt(d.Runner.Retries, 10)
	}
	var timeout int64
	if d.TimeoutSeconds != nil {
		timeout = *d.TimeoutSeconds
	}
	var upstream []string
	for _, job := range d.Trigger.Upstream() {
		upstream = append(upstream, refOf[proto.JobDefinition](m, job))
	}
	return url.Values{
		"when":      {string(d.Trigger.Kind)},
		"cron":      {d.Trigger.Cron},
		"timezone":  {d.Trigger.Timezone},
		"every":     {typedSeconds(d.Trigger.IntervalSeconds)},
		"at":        {at},
		"after":     {strings.Join(upstream, ", ")},
		"work":      {workOf(&d.Action)},
		"command":   {d.Action.Command},
		"prompt":    {d.Action.Prompt},
		"workflow":  {refOf[proto.WorkflowDefinition](m, d.Action.WorkflowUID)},
		"recipient": {d.Action.Recipient},
		"message":   {d.Action.Message},
		"placement": {string(d.Placement())},
		"target":    {string(d.Runner.Target)},
		"timeout":   {typedSeconds(timeout)},
		"retries":   {retries},
		"overlap":   {string(d.Overlap)},
		"catchup":   {string(d.Catchup)},
	}
}

// typedSeconds is the reverse of secondsIn.
func typedSeconds(seconds int64) string {
	if seconds == 0 {
		return ""
	}
	return textio.FormatPeriod(time.Duration(seconds) * time.Second)
}

// refOf returns the name of a job or workflow if that leads back to it, and otherwise its ULID.
func refOf[D proto.Definition](m *fieldMapper, uid proto.UID) string {
	if uid.IsZero() {
		return ""
	}
	name := fold.DefinitionName[D](m.view, m.project, uid)
	if found, _ := resolve[D](m, "", name); found != uid || strings.Contains(name, ",") {
		return uid.String()
	}
	return name
}

func resolve[D proto.Definition](m *fieldMapper, noun, ref string) (proto.UID, error) {
	if uid, err := proto.ParseUID(ref); err == nil {
		return uid, nil
	}
	switch named := slices.Collect(fold.DefinitionsNamed[D](m.view, m.project, ref)); len(named) {
	case 0:
		return proto.UID{}, invalid("this project has no %s named %.80q", noun, ref)
	case 1:
		return named[0].UID, nil
	default:
		return proto.UID{}, invalid("%d %ss are named %.80q; use a ULID", len(named), noun, ref)
	}
}

// typedFields is a posted form, with what its fields were showing.
type typedFields struct{ typed, shown url.Values }

// lineEnds are the same to a browser, which may change one into the other.
var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func (f typedFields) text(name string) string { return lineEnds.Replace(f.typed.Get(name)) }
func (f typedFields) line(name string) string { return strings.TrimSpace(f.typed.Get(name)) }

func (f typedFields) changed(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		return f.typed.Has(name) && f.text(name) != lineEnds.Replace(f.shown.Get(name))
	})
}

// apply writes the fields that have changed into a definition, and reports whether there were any.
func (m *fieldMapper) apply(f typedFields, d *proto.JobDefinition) (changed bool, err error) {
	for _, group := range []struct {
		fields []string
		set    func() error
	}{
		{[]string{"when", "cron", "timezone", "every", "at", "after"}, func() error { return m.setTrigger(f, d) }},
		{[]string{"work", "command", "prompt", "workflow"}, func() error { return m.setWork(f, &d.Action) }},
		{[]string{"recipient"}, func() error { d.Action.Recipient = f.line("recipient"); return nil }},
		{[]string{"message"}, func() error { d.Action.Message = f.text("message"); return nil }},
		{[]string{"placement"}, func() error { d.Runner.Placement = proto.Placement(f.line("placement")); return nil }},
		{[]string{"target"}, func() error { d.Runner.Target = proto.Target(f.line("target")); return nil }},
		{[]string{"timeout"}, func() error { return setTimeout(f, d) }},
		{[]string{"retries"}, func() error { return setRetries(f, &d.Runner) }},
		{[]string{"overlap"}, func() error { d.Overlap = proto.Overlap(f.line("overlap")); return nil }},
		{[]string{"catchup"}, func() error { d.Catchup = schedule.Catchup(f.line("catchup")); return nil }},
	} {
		if f.changed(group.fields...) {
			changed = true
			if err := group.set(); err != nil {
				return changed, err
			}
		}
	}
	return changed, nil
}

func (m *fieldMapper) setTrigger(f typedFields, d *proto.JobDefinition) (err error) {
	t := &d.Trigger
	if kind := proto.TriggerKind(f.line("when")); kind != t.Kind && f.changed("when") {
		hadDefaultCatchup := d.Catchup == jobfile.DefaultCatchup(d)
		*t = proto.Trigger{Kind: kind}
		// Back at the stored kind, the settings that have no field return too.
		if kind == m.savedTrigger.Kind {
			*t = m.savedTrigger
		}
		if hadDefaultCatchup {
			d.Catchup = jobfile.DefaultCatchup(d)
		}
	}
	switch t.Kind {
	case proto.TriggerCron:
		t.Cron, t.Timezone = f.line("cron"), f.line("timezone")
	case proto.TriggerInterval:
		t.IntervalSeconds, err = secondsIn("every", f.line("every"))
	case proto.TriggerOnce:
		t.At, err = m.parseLocalTime("at", f.line("at"))
	case proto.TriggerAfter:
		err = m.setUpstream(f.line("after"), t)
	default:
	}
	return err
}

func (m *fieldMapper) setUpstream(typed string, t *proto.Trigger) error {
	after := new(proto.After)
	if t.After != nil {
		after.Outcome = t.After.Outcome
	}
	for ref := range strings.SplitSeq(typed, ",") {
		if ref = strings.TrimSpace(ref); ref != "" {
			job, err := resolve[proto.JobDefinition](m, "job", ref)
			if err != nil {
				return err
			}
			after.JobUIDs = append(after.JobUIDs, job)
		}
	}
	t.After = after
	return nil
}

func (m *fieldMapper) setWork(f typedFields, a *proto.Action) (err error) {
	next := proto.Action{Kind: proto.ActionExecute}
	switch cmp.Or(f.line("work"), workOf(a)) {
	case workCommand:
		next.Command = f.text("command")
	case workPrompt:
		next.Prompt = f.text("prompt")
	case workWorkflow:
		next.WorkflowUID, err = resolve[proto.WorkflowDefinition](m, "workflow", f.line("workflow"))
	default:
		return nil
	}
	*a = next
	return err
}

func setTimeout(f typedFields, d *proto.JobDefinition) error {
	seconds, err := secondsIn("timeout", f.line("timeout"))
	d.TimeoutSeconds = nil
	if seconds != 0 {
		d.TimeoutSeconds = &seconds
	}
	return err
}

func setRetries(f typedFields, r *proto.RunnerOptions) (err error) {
	r.Retries = 0
	if typed := f.line("retries"); typed != "" {
		if r.Retries, err = strconv.ParseInt(typed, 10, 64); err != nil {
			return invalid("retries: %.40q is not a whole number", typed)
		}
	}
	if r.Retries == 0 {
		r.RetryDelaySeconds, r.RetryBackoff = 0, 0
	}
	return nil
}
