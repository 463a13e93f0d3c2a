package fold

import (
	"bytes"
	"cmp"
	"hash/crc32"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/proto"
)

// This file finds a project's events by time, job, actor and topic. It walks two lists that are in order of time: that
// of the runs, and that of all other events. Each entry carries short hashes of what a search can ask for, so only the
// likely matches are read, and a run needs no entry beyond those that it has anyway.

// Topic is the part of an event's type before the last dot.
type Topic string

// RunTopic is that of the observations of runs, their cancellations and their prunes.
const RunTopic Topic = "cron.run"

// TopicOf returns the topic of an event's type.
func TopicOf(event proto.EventType) Topic {
	return Topic(event[:max(strings.LastIndexByte(string(event), '.'), 0)])
}

// shortHash may be the same for two texts, so a match has to be confirmed on the event.
func shortHash[T ~string | ~[]byte](text T) []byte {
	sum := crc32.ChecksumIEEE([]byte(text))
	return []byte{byte(sum >> 16), byte(sum >> 8), byte(sum)}
}

// An entry's value is a row of short hashes, at these places. A run has the first two, and any other event all but
// the label. Its subject is its job or, without one, its issue.
const (
	shortHashSize = 3

	actorHashAt   = 0
	labelHashAt   = shortHashSize
	subjectHashAt = shortHashSize
	topicHashAt   = 2 * shortHashSize
)

func runListValue(run *proto.RunDocument) []byte {
	return append(shortHash(run.Actor), shortHash(run.ExecutorLabel)...)
}

// datedKey returns an event's key in the list of those that are no observations, or nil if it is not in that list.
func datedKey(project proto.UID, e *decodedEvent) []byte {
	if e.Type.Private() || e.Type == proto.RunObserved {
		return nil
	}
	list := dated.of(project, "")
	return slices.Concat(list[:], timeKey(e.CreatedAt), idKey(e.seq))
}

func datedValue(e *decodedEvent) []byte {
	subject := subjectOf(e)
	return slices.Concat(shortHash(e.Actor), shortHash(subject[:]), shortHash(TopicOf(e.Type)))
}

func subjectOf(e *decodedEvent) proto.UID { return cmp.Or(jobOf(e.payload), e.IssueUID) }

// EventQuery selects events. A field that is zero selects all.
type EventQuery struct {
	Job proto.UID
	// JobIssues are issues whose events count as the job's.
	JobIssues []proto.UID
	Actor     string
	Topic     Topic
	// Label narrows the query to the runs that were reported under it.
	Label string
	// Since is the first instant that counts, and Until the first that does not.
	Since, Until time.Time
	// After is the Next of the page before.
	After []byte

	// Limit is the most events to return, and MaxScanned the most entries to look at for them.
	Limit, MaxScanned int
}

// EventPage is what a search has found.
type EventPage struct {
	// Events are newest first. A run is there once, as its present observation, in the place of its creation.
	Events []proto.Event
	// Next is set if there may be more. ScannedTo is then how far back the search has looked.
	Next      []byte
	ScannedTo time.Time
}

// listScan is how far a search has got in one list.
type listScan struct {
	keys [][]byte
	// stoppedAt is the last key that was looked at, if the list may have more matches.
	stoppedAt []byte
}

// wantedHashes holds, for each place in an entry's value, the short hashes of which it must have one.
type wantedHashes [topicHashAt/shortHashSize + 1][][]byte

func (w *wantedHashes) add(at int, text string) {
	if text != "" {
		w[at/shortHashSize] = append(w[at/shortHashSize], shortHash(text))
	}
}

func (w *wantedHashes) fit(value []byte) bool {
	for i, hashes := range w {
		isThere := func(hash []byte) bool { return bytes.HasPrefix(value[min(i*shortHashSize, len(value)):], hash) }
		if hashes != nil && !slices.ContainsFunc(hashes, isThere) {
			return false
		}
	}
	return true
}

func (q *EventQuery) scan(entries iter.Seq2[[]byte, []byte], wanted *wantedHashes) (s listScan) {
	var since []byte
	if !q.Since.IsZero() {
		since = timeKey(q.Since)
	}
	left := q.MaxScanned
	for key, value := range entries {
		if bytes.Compare(key, since) < 0 {
			break
		}
		if wanted.fit(value) {
			s.keys = append(s.keys, key)
		}
		left--
		// One match more than the limit shows that there is another page.
		if left == 0 || len(s.keys) > q.Limit {
			s.stoppedAt = key
			break
		}
	}
	return s
}

// upperBound returns the key below which the search starts, or nil.
func (q *EventQuery) upperBound() []byte {
	if q.Until.IsZero() {
		return q.After
	}
	until := timeKey(q.Until)
	if q.After != nil && bytes.Compare(q.After, until) < 0 {
		return q.After
	}
	return until
}

func (v *View) scanRuns(project proto.UID, q *EventQuery) listScan {
	actorHasNone := q.Actor != "" && v.nextIn(runsOf.of(project, q.Actor), 0) == noID
	if q.Topic != "" && q.Topic != RunTopic || actorHasNone {
		return listScan{}
	}
	var wanted wantedHashes
	wanted.add(actorHashAt, q.Actor)
	wanted.add(labelHashAt, q.Label)
	return q.scan(v.tx.Descend(runListsTable, pair(project, q.Job), q.upperBound()), &wanted)
}

func (v *View) scanOtherEvents(project proto.UID, q *EventQuery) listScan {
	if q.Label != "" {
		return listScan{}
	}
	var wanted wantedHashes
	wanted.add(actorHashAt, q.Actor)
	wanted.add(topicHashAt, string(q.Topic))
	if !q.Job.IsZero() {
		for _, subject := range append([]proto.UID{q.Job}, q.JobIssues...) {
			wanted.add(subjectHashAt, string(subject[:]))
		}
	}
	list := dated.of(project, "")
	return q.scan(v.tx.Descend(audiencesTable, list[:], q.upperBound()), &wanted)
}

// SearchEvents returns a page of a project's events, by the time at which they were made.
func (v *View) SearchEvents(project proto.UID, q EventQuery) (page EventPage) {
	runs, others := v.scanRuns(project, &q), v.scanOtherEvents(project, &q)
	// Below the place at which one scan has stopped, the other's matches would leave gaps.
	end := slices.MaxFunc([][]byte{runs.stoppedAt, others.stoppedAt}, bytes.Compare)
	keys := slices.Concat(runs.keys, others.keys)
	keys = slices.DeleteFunc(keys, func(key []byte) bool { return bytes.Compare(key, end) < 0 })
	slices.SortFunc(keys, func(a, b []byte) int { return bytes.Compare(b, a) })
	if len(keys) > q.Limit {
		keys = keys[:q.Limit]
		end = keys[q.Limit-1]
	}
	for _, key := range keys {
		if r := v.listedRecord(project, key); q.selects(v.decodeEvent(r)) {
			page.Events = append(page.Events, v.Event(r))
		}
	}
	if end != nil {
		page.Next, page.ScannedTo = bytes.Clone(end), keyTime(end)
	}
	return page
}

// listedRecord returns the event that a key of either list stands for. Only a run's key ends in a whole UID.
func (v *View) listedRecord(project proto.UID, key []byte) eventlog.Record {
	if len(key) < timeKeySize+len(proto.UID{}) {
		return v.record(keyID(key[timeKeySize:]))
	}
	row, ok := v.runRow(project, lastUID(key))
	if !ok {
		v.damaged("run %s is listed but missing", lastUID(key))
	}
	return v.record(row.Seq)
}

func (q *EventQuery) selects(e *decodedEvent) bool {
	run, isRun := e.payload.(*proto.RunDocument)
	return (q.Job.IsZero() || q.Job == subjectOf(e) || slices.Contains(q.JobIssues, subjectOf(e))) &&
		(q.Actor == "" || q.Actor == e.Actor) &&
		(q.Topic == "" || q.Topic == TopicOf(e.Type)) &&
		(q.Label == "" || isRun && q.Label == run.ExecutorLabel)
}
