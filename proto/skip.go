package proto

import (
	"cmp"
	"time"

	"github.com/katacron/katacron/cron/schedule"
)

// SkippedSpan is a span of a job's occurrences, both ends included, that did not run. It is the
// payload of the event that records them.
type SkippedSpan struct {
	JobUID UID `json:"job_uid"`
	// DefinitionEventUID is the version of the job that the skip was decided on.
	DefinitionEventUID UID       `json:"definition_event_uid"`
	First              time.Time `json:"first"`
	Last               time.Time `json:"last"`
	// Count stops at MaxSkipCount for one event.
	Count int64 `json:"count"`
	// Key is set for the one occurrence of a trigger, a one-shot or an issue's date.
	Key    string         `json:"key,omitzero"`
	Reason FireSkipReason `json:"reason"`
	Detail string         `json:"detail,omitzero"`
	// Machine is the label of the runner that the skip is about. A skip without one is about the job as a whole.
	Machine string `json:"machine,omitzero"`
	// LeftToOthers says that only this machine skipped them, so that another may have run them.
	LeftToOthers bool `json:"left_to_others,omitzero"`
	// MayHaveRun marks a gap: the hub has lost the record of what became of these occurrences.
	MayHaveRun bool `json:"may_have_run,omitzero"`
	// SkippedAt is when the skip was decided. An event leaves it out if that is its own time.
	SkippedAt time.Time `json:"skipped_at,omitzero"`
	// Continues is set by the daemon if the occurrence before First was skipped in the same way.
	// A list of skips then shows the two as one span.
	Continues *EarlierSkips `json:"continues,omitzero"`
}

// The details of the skips that both a project's owner and a runner record. They share these texts
// because spans are joined only if their details agree.
const (
	SkipDetailPaused     = "the job was paused"
	SkipDetailDeleted    = "the job was deleted"
	SkipDetailChanged    = "the job's schedule or placement was changed before it could run"
	SkipDetailPastGrace  = "it was later than the job's grace"
	SkipDetailSuperseded = "a later occurrence was due, and only the newest runs"
	SkipDetailRestored   = "due before this daemon was restored or took the project over, so it may have run"
)

// MaxSkipCount is where the counting of one span's occurrences stops.
const MaxSkipCount = 100_000

// EarlierSkips is the part of a span that earlier events have recorded.
type EarlierSkips struct {
	First time.Time `json:"first"`
	Count int64     `json:"count"`
}

// AsGap returns the span as one whose record a restore has lost.
func (s SkippedSpan) AsGap() SkippedSpan {
	s.Reason, s.Detail, s.MayHaveRun = MissedDeadline, SkipDetailRestored, true
	return s
}

// Whole returns the span together with the earlier skips that it continues.
func (s SkippedSpan) Whole() SkippedSpan {
	if s.Continues != nil {
		s.First = s.Continues.First
		s.Count += s.Continues.Count
		s.Continues = nil
	}
	return s
}

func (s *SkippedSpan) validate(*Content) error {
	if earlier := s.Continues; earlier != nil {
		if err := cmp.Or(
			checkInstant("continues.first", earlier.First),
			refused("continues.first", !earlier.First.Before(s.First), "at or after first"),
			checkRange("continues.count", earlier.Count, 1, maxCounter),
		); err != nil {
			return err
		}
	}
	return cmp.Or(
		required("job_uid", !s.JobUID.IsZero()),
		required("definition_event_uid", !s.DefinitionEventUID.IsZero()),
		required("first", !s.First.IsZero()),
		checkInstant("first", s.First),
		checkInstant("last", s.Last),
		checkInstant("skipped_at", s.SkippedAt),
		refused("last", s.Last.Before(s.First), "to precede first"),
		checkRange("count", s.Count, 1, maxFreeCount),
		checkBytes("key", s.Key, maxMessageBytes),
		checkASCIIName("reason", string(s.Reason)),
		checkBytes("detail", s.Detail, maxMessageBytes),
		checkBytes("machine", s.Machine, maxNameBytes),
		required("machine", s.Machine != "" || !s.LeftToOthers),
	)
}

// AskedFor reports whether the job's own definition or its issue called for the skip, so that nothing is wrong.
func (r FireSkipReason) AskedFor() bool {
	return r == Suspended || r == OutsideActiveHours || r == ConcurrencyForbidden || r == NotReady
}

// Blocks reports whether skips for this reason go on until someone changes a runner or its load.
func (r FireSkipReason) Blocks() bool {
	return r == Unmapped || r == DispatchStartFailed || r == NotApproved ||
		r == SuspendedByDefault || r == BudgetExceeded || r == DispatchCapReached
}

// SkipsRequest reports what one machine has skipped, oldest first. It can be sent again.
type SkipsRequest struct {
	Actor string        `json:"actor,omitzero"`
	Skips []SkippedSpan `json:"skips"`
}

// Validate checks every span.
func (r *SkipsRequest) Validate() error {
	for i := range r.Skips {
		span := &r.Skips[i]
		if err := cmp.Or(
			span.validate(nil),
			required("machine", span.Machine != ""),
			refused("continues", span.Continues != nil, "in a request"),
		); err != nil {
			return Errorf(CodeValidation, "skips[%d].%v", i, err)
		}
	}
	return checkRange("skips", int64(len(r.Skips)), 1, MaxPageSize)
}

// SkipsResponse answers a SkipsRequest. Spans that the daemon had already are not counted.
type SkipsResponse struct {
	Recorded int `json:"recorded"`
}

// ListedSkip is a span as a list shows it, with the spans that it continues joined in.
type ListedSkip struct {
	// UID is that of the span's latest event.
	UID UID `json:"uid,omitzero"`
	SkippedSpan
	Actor string `json:"actor,omitzero"`
	// Open marks the span of a pause that has not ended. It grows, and becomes an event when the pause ends.
	Open bool `json:"open,omitzero"`
}

// SkipList is a page of a job's skips, from the span that began last.
type SkipList struct {
	Skips         []ListedSkip `json:"skips"`
	NextBeforeUID UID          `json:"next_before_uid,omitzero"`
}

// SkipBetween returns the skip of a schedule's occurrences in (after, until], or nil if there is none.
func SkipBetween(s *schedule.Schedule, after, until time.Time, reason FireSkipReason, detail string) *FireSkip {
	first, ok := s.Next(after)
	if !ok || first.After(until) {
		return nil
	}
	_, last := s.Due(schedule.Window{After: after, Until: until, Catchup: schedule.CatchupLatest})
	count := int64(s.Count(after, until, MaxSkipCount))
	return &FireSkip{First: first, Last: last, Count: count, Reason: reason, Detail: detail}
}

// Of returns the skip as an event records it for the present version of a job.
func (s *FireSkip) Of(job *Job) SkippedSpan {
	return SkippedSpan{
		JobUID:             job.UID,
		DefinitionEventUID: job.DefinitionEventUID,
		First:              s.First,
		Last:               s.Last,
		Count:              s.Count,
		Key:                s.Key,
		Reason:             s.Reason,
		Detail:             s.Detail,
		Machine:            s.Runner,
		LeftToOthers:       s.Runner != "",
		MayHaveRun:         s.MayHaveRun,
		SkippedAt:          s.SkippedAt,
	}
}

// FireSkip returns the span as a FireState holds it.
func (s *ListedSkip) FireSkip() FireSkip {
	skip := FireSkip{
		First:      s.First,
		Last:       s.Last,
		Count:      s.Count,
		Key:        s.Key,
		Reason:     s.Reason,
		Detail:     s.Detail,
		SkippedAt:  s.SkippedAt,
		MayHaveRun: s.MayHaveRun,
	}
	if s.LeftToOthers {
		skip.Runner = s.Machine
	}
	return skip
}
