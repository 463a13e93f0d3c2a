package jobfile

import (
	"cmp"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/proto"
)

const (
	scheduledFunctionVersion = "omnia.altairalabs.ai/v1alpha1"
	scheduledFunctionKind    = "ScheduledFunction"
	triggerAnnotation        = "omnia.altairalabs.ai/trigger-now"
)

type typeMeta struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
}

type scheduledFunction struct {
	typeMeta
	Metadata objectMeta     `json:"metadata"`
	Spec     functionSpec   `json:"spec"`
	Status   jsontext.Value `json:"status"`
}

type objectMeta struct {
	Name        string                    `json:"name"`
	Namespace   string                    `json:"namespace"`
	Annotations map[string]jsontext.Value `json:"annotations"`

	// A cluster's bookkeeping is listed rather than skipped, so that a misspelt namespace is caught.
	Labels                     jsontext.Value `json:"labels"`
	GenerateName               jsontext.Value `json:"generateName"`
	SelfLink                   jsontext.Value `json:"selfLink"`
	UID                        jsontext.Value `json:"uid"`
	ResourceVersion            jsontext.Value `json:"resourceVersion"`
	Generation                 jsontext.Value `json:"generation"`
	CreationTimestamp          jsontext.Value `json:"creationTimestamp"`
	DeletionTimestamp          jsontext.Value `json:"deletionTimestamp"`
	DeletionGracePeriodSeconds jsontext.Value `json:"deletionGracePeriodSeconds"`
	OwnerReferences            jsontext.Value `json:"ownerReferences"`
	Finalizers                 jsontext.Value `json:"finalizers"`
	ManagedFields              jsontext.Value `json:"managedFields"`
}

type functionSpec struct {
	FunctionRef struct {
		Name string `json:"name"`
	} `json:"functionRef"`
	Schedule struct {
		Cron              string `json:"cron"`
		Timezone          string `json:"timezone"`
		ConcurrencyPolicy string `json:"concurrencyPolicy"`
	} `json:"schedule"`
	RunAs struct {
		SystemUser *map[string]jsontext.Value `json:"systemUser"`
	} `json:"runAs"`
	State                   *stateSpec     `json:"state"`
	Suspend                 *bool          `json:"suspend"`
	StartingDeadlineSeconds *int64         `json:"startingDeadlineSeconds"`
	TimeoutSeconds          *int64         `json:"timeoutSeconds"`
	Input                   jsontext.Value `json:"input"`
}

type stateSpec struct {
	// An empty pointer stands for the whole output or input, and so differs from none.
	CursorFrom *string        `json:"cursorFrom"`
	CursorInto *string        `json:"cursorInto"`
	Initial    jsontext.Value `json:"initial"`
	Store      struct {
		ConfigMap *proto.CursorStore `json:"configMap"`
	} `json:"store"`
}

var manifestSpelling = map[string]string{
	"name":                             "metadata.name",
	"definition":                       "spec",
	"definition.action":                "spec.functionRef",
	"definition.trigger.cron":          "spec.schedule.cron",
	"definition.trigger.timezone":      "spec.schedule.timezone",
	"definition.action.function.name":  "spec.functionRef.name",
	"definition.action.function.input": "spec.input",

	"definition.action.function.state.cursor_from": "spec.state.cursorFrom",
	"definition.action.function.state.cursor_into": "spec.state.cursorInto",
	"definition.action.function.state.initial":     "spec.state.initial",
	"definition.action.function.state.store.name":  "spec.state.store.configMap.name",
	"definition.action.function.state.store.key":   "spec.state.store.configMap.key",
}

func (d *Document) decodeScheduledFunction() (err error) {
	// Another kind of object is refused for its kind, and not for its unknown fields.
	var meta typeMeta
	if json.Unmarshal(d.text, &meta) == nil {
		if meta.Kind == "CronJob" || meta.Kind == "CronJobList" {
			return errCronJob()
		}
		err = cmp.Or(
			exactly("kind", meta.Kind, scheduledFunctionKind),
			exactly("apiVersion", meta.APIVersion, scheduledFunctionVersion),
		)
	}
	var m scheduledFunction
	if err := cmp.Or(err, proto.Decode(d.text, &m)); err != nil {
		return err
	}
	d.spelling = manifestSpelling
	d.Name = strings.TrimSpace(m.Metadata.Name)
	d.Namespace = m.Metadata.Namespace
	d.Job = m.Spec.job()
	d.wish = wishOf(&d.Job.Enabled)
	d.TriggerID, err = triggerID(m.Metadata.Annotations[triggerAnnotation])
	return cmp.Or(m.Spec.check(), validate(d.Name, d.Job), err)
}

func exactly(field, got, want string) error {
	switch got {
	case want:
		return nil
	case "":
		return invalid(field, "is required; it must be %s", want)
	default:
		return invalid(field, "must be %s, not %.80q", want, got)
	}
}

// triggerID takes a number as it was spelled, since `date +%s` is the usual value.
func triggerID(value jsontext.Value) (string, error) {
	const field = "metadata.annotations." + triggerAnnotation
	id := string(value)
	if value != nil && value.Kind() != '0' && json.Unmarshal(value, &id) != nil {
		return "", invalid(field, "must be a string")
	}
	if id == "" {
		return "", nil
	}
	return id, proto.CheckActor(field, id)
}

// check holds the rules that a manifest has beyond those of a job.
func (s *functionSpec) check() error {
	switch policy, user := s.Schedule.ConcurrencyPolicy, s.RunAs.SystemUser; {
	case s.FunctionRef.Name == "":
		return invalid("spec.functionRef.name", "is required")
	case policy == "Replace":
		const reason = "there is no Replace, since a call in flight cannot be taken back"
		return invalid("spec.schedule.concurrencyPolicy", reason).
			WithHint("write Forbid to skip a run while the last is going, or Allow to let them overlap; " +
				"timeoutSeconds bounds each")
	case policy != "" && policy != "Forbid" && policy != "Allow":
		return invalid("spec.schedule.concurrencyPolicy", "%.80q must be Forbid or Allow", policy)
	case user == nil || len(*user) > 0:
		return invalid("spec.runAs.systemUser", "is required, and has no fields; write systemUser: {}")
	case s.State != nil && s.State.CursorFrom == nil:
		return invalid("spec.state.cursorFrom", "is required")
	case s.State != nil && s.State.CursorInto == nil:
		return invalid("spec.state.cursorInto", "is required")
	case s.State != nil && s.State.Store.ConfigMap == nil:
		return invalid("spec.state.store.configMap", "is required; write configMap: {} for a store of the job's own")
	}
	return cmp.Or(
		checkSeconds("spec.startingDeadlineSeconds", s.StartingDeadlineSeconds, 0),
		checkSeconds("spec.timeoutSeconds", s.TimeoutSeconds, 1),
	)
}

func checkSeconds(field string, n *int64, least int64) error {
	if n != nil && (*n < least || *n > math.MaxInt32) {
		return invalid(field, "%d is out of range; it must be from %d to %d", *n, least, math.MaxInt32)
	}
	return nil
}

func (s *functionSpec) job() *proto.JobDefinition {
	function := &proto.Function{Name: s.FunctionRef.Name, Input: compact(s.Input)}
	if state := s.State; state != nil {
		function.State = &proto.FunctionState{
			CursorFrom: *cmp.Or(state.CursorFrom, new("")),
			CursorInto: *cmp.Or(state.CursorInto, new("")),
			Initial:    compact(state.Initial),
			Store:      *cmp.Or(state.Store.ConfigMap, new(proto.CursorStore)),
		}
	}
	job := &proto.JobDefinition{
		Version: 1,
		Kind:    "job",
		Enabled: s.Suspend == nil || !*s.Suspend,
		Trigger: proto.Trigger{
			Kind:     proto.TriggerCron,
			Cron:     kubernetesSchedule(s.Schedule.Cron),
			Timezone: s.Schedule.Timezone,
			DST:      schedule.DSTLiteral,
		},
		Action:         proto.Action{Kind: proto.ActionExecute, Function: function},
		Issue:          &proto.IssuePolicy{Kind: proto.IssueOnFailure},
		Overlap:        proto.OverlapForbid,
		Catchup:        schedule.CatchupSkip,
		GraceSeconds:   s.StartingDeadlineSeconds,
		TimeoutSeconds: s.TimeoutSeconds,
		Runner:         proto.RunnerOptions{Reviewed: s.Suspend != nil && !*s.Suspend},
	}
	if s.Schedule.ConcurrencyPolicy == "Allow" {
		job.Overlap = proto.OverlapAllow
	}
	if parsed, err := job.Trigger.Schedule(time.Time{}); err == nil && parsed.Interval() > 0 {
		job.Trigger.DST = ""
	} else if _, typedErr := schedule.Parse(s.Schedule.Cron, schedule.Options{}); err != nil && typedErr != nil {
		job.Trigger.Cron = s.Schedule.Cron // so that the refusal quotes what was typed
	}
	return job
}

// compact drops a null, as Kubernetes does, and the file's layout, which counts against no limit.
func compact(value jsontext.Value) jsontext.Value {
	if len(value) == 0 || value.Kind() == 'n' || value.Compact() != nil {
		return nil
	}
	return value
}

var projectName = regexp.MustCompile(`^[\w.-]{1,64}$`)

// CheckNamespace refuses a namespace that no project can be named, or that
// would select some other project by its ID or ULID.
func (d *Document) CheckNamespace() error {
	name := d.Namespace
	_, notUID := proto.ParseUID(name)
	readsAsID := notUID == nil || strings.Trim(name, "0123456789") == ""
	if readsAsID || !projectName.MatchString(name) || name == "." || name == ".." {
		const format = "%.80q cannot name a project: " +
			"that takes 1 to 64 letters, digits, -, _ or ., and not a number or a ULID"
		return d.Blame(invalid("metadata.namespace", format, name).WithHint("pass --project to choose one"))
	}
	return nil
}
