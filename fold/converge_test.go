package fold_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

func forSeeds(t *testing.T, n uint64, test func(t *testing.T, seed uint64, random *rand.Rand)) {
	t.Helper()
	if testing.Short() {
		n /= 5
	}
	for seed := range n {
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) { test(t, seed, rand.New(rand.NewPCG(seed, 0))) })
	}
}

// editRandomly makes one edit, and checks that it wins over all that r has seen.
func editRandomly(r *replica, random *rand.Rand, version proto.Event, text string) {
	issues := query(r, func(v *fold.View) []proto.UID { return slices.Collect(v.Issues(project, everyIssue)) })
	issue := pick(random, issues...)
	shared := proto.DeriveUID(job, epoch, strconv.Itoa(random.IntN(2)))
	address := pick(random, "builder", "courier")
	wins := func(got, want any) {
		if got != want {
			r.Fatalf("edit %q reads back as %v, want %v", text, got, want)
		}
	}
	switch random.IntN(14) {
	case 0:
		document, event := jobDocument(shared, text), pick(random, proto.JobUpdated, proto.JobDeleted)
		if event == proto.JobDeleted {
			document.DeletedAt = r.now
		}
		r.emit(proto.UID{}, event, document)
		wins(query(r, func(v *fold.View) string {
			current, _ := fold.Definition[proto.JobDefinition](v, project, shared)
			return current.Name
		}), text)
	case 1:
		r.emit(proto.UID{}, proto.RunObserved, runDocument(shared, version, text, r.now))
		wins(query(r, func(v *fold.View) string {
			run, _ := v.Run(project, shared)
			return run.Summary.Message
		}), text)
	case 2:
		edit := pick(random, &proto.IssueEdit{Title: &text}, &proto.IssueEdit{Title: &text, Body: &text, Unlink: true})
		r.emit(issue, proto.IssueUpdated, edit)
		wins(r.issue(issue).Title, text)
	case 3:
		r.emit(issue, proto.IssueAssigned, &proto.Assignment{Owner: text})
		wins(r.issue(issue).Owner, text)
	case 4:
		event := pick(random, proto.IssueClosed, proto.IssueReopened, proto.IssueReopened)
		r.emit(issue, event, &proto.Transition{})
		wins(r.issue(issue).Status == proto.StatusClosed, event == proto.IssueClosed)
	case 5:
		event := pick(random, proto.IssueDeleted, proto.IssueRestored, proto.IssueRestored, proto.IssueUnassigned)
		r.emit(issue, event, &proto.Transition{})
	case 6:
		key, value := pick(random, "a", "b"), pick(random, "null", strconv.Quote(text))
		r.emit(issue, proto.IssueMetadataUpdated, &proto.MetadataPatch{Patch: proto.Metadata{key: []byte(value)}})
		wins(r.issue(issue).Metadata.Text(key) == text, value != "null")
	case 7:
		r.notify(issue, address, text)
		wins(string(r.issue(issue).Metadata[proto.SlotKey(address)]), `{"from":"auditor","message":"`+text+`"}`)
	case 8, 9:
		if inbox := r.inbox(address); len(inbox) > 0 {
			r.clear(address, pick(random, inbox...))
			wins(len(r.inbox(address)), len(inbox)-1)
		}
	case 10:
		r.deliver(random.IntN(3), text)
	case 11:
		checkpoint := checkpointAt(random.IntN(4), random.Int64N(2))
		reason := pick(random, proto.SkipTooLate, proto.SkipSuperseded)
		skip := &proto.Skip{First: epoch, Last: checkpoint.Progress.Through, Reason: reason}
		checkpoint.Skipped = pick(random, nil, skip)
		r.emit(parent, proto.IssueCheckpointed, checkpoint)
	case 12:
		reached := &proto.DateReached{
			Field: proto.KeyDeadlineOn, Value: "2026-06-01", Recipient: address, Message: text,
		}
		r.emit(issue, proto.IssueDateReached, reached)
	default:
		r.emit(issue, proto.IssueCommented, &proto.CommentText{Body: text})
		r.emit(proto.UID{}, proto.ProjectRenamed, &proto.ProjectName{Name: text})
		wins(r.digest(project).Name, text)
	}
}

// causality maps each event to those that its author had seen.
type causality map[proto.UID][]proto.Event

// send gives r up to n of the events in a random causal order, repeating some.
func (c causality) send(r *replica, random *rand.Rand, events []proto.Event, n int) {
	known := map[proto.UID]bool{}
	for _, event := range r.events() {
		known[event.UID] = true
	}
	unknown := func(e proto.Event) bool { return !known[e.UID] }
	var batch []proto.Event
	for ; n > 0; n-- {
		ready := slices.DeleteFunc(slices.Clone(events), func(e proto.Event) bool {
			return known[e.UID] || slices.ContainsFunc(c[e.UID], unknown)
		})
		if len(ready) == 0 {
			break
		}
		event := pick(random, ready...)
		known[event.UID], batch = true, append(batch, event)
		if again := pick(random, events...); known[again.UID] {
			batch = append(batch, again)
		}
	}
	r.ingest(batch...)
}

// state is the digest, and the answers that rest on what a digest leaves out.
func (r *replica) state() map[string]any {
	state := map[string]any{"digest": r.digest(project), "builder": r.inbox("builder"), "courier": r.inbox("courier")}
	return query(r, func(v *fold.View) map[string]any {
		state["checkpoint"], _ = v.Checkpoint(project, parent, job)
		state["open children"] = slices.Collect(v.Issues(project, fold.IssueQuery{Open: true, Parent: parent}))
		return state
	})
}

func (r *replica) wantNoHandledRequest() {
	handled := map[string][]proto.UID{}
	for _, event := range r.events() {
		var patch proto.MetadataPatch
		if event.Type == proto.IssueMetadataUpdated {
			r.must(proto.Decode(event.Payload, &patch))
		}
		for key, request := range patch.Cleared {
			address, _ := proto.SlotAddress(key)
			handled[address] = append(handled[address], request)
		}
	}
	for _, address := range slices.Sorted(maps.Keys(handled)) {
		for _, request := range r.inbox(address) {
			if slices.Contains(handled[address], request.RequestUID) {
				r.Fatalf("the handled request %+v is back in the inbox of %s", request, address)
			}
		}
	}
}

func TestAnyCausalOrderWithDuplicatesGivesTheSameState(t *testing.T) {
	forSeeds(t, 25, func(t *testing.T, seed uint64, random *rand.Rand) {
		fleet := newFleet(t, seed, 0, 0, -72*time.Hour, 365*24*time.Hour)
		version := fleet[0].emit(proto.UID{}, proto.JobCreated, jobDocument(job, "review"))
		seen := causality{}
		record := func(r *replica) {
			events := r.events()
			for i, event := range events {
				if _, ok := seen[event.UID]; !ok {
					seen[event.UID] = events[:i]
				}
			}
		}
		for _, r := range fleet {
			r.pull(fleet[0])
			record(r)
		}
		for step := range 100 {
			r := pick(random, fleet...)
			r.now = r.now.Add(pick(random, 0, 0, time.Millisecond, -time.Millisecond))
			if random.IntN(4) == 0 {
				seen.send(r, random, pick(random, fleet...).events(), 1+random.IntN(20))
			} else {
				editRandomly(r, random, version, fmt.Sprint("edit", step))
				record(r)
			}
			r.wantNoHandledRequest()
		}

		var all []proto.Event
		for _, r := range fleet {
			all = append(all, r.events()...)
		}
		for i, r := range append(fleet, newReplica(t, 7)) {
			seen.send(r, random, all, len(all))
			if n := len(r.events()); n != len(seen) {
				t.Fatalf("replica %d holds %d events, want %d", i, n, len(seen))
			}
			if diff := cmp.Diff(fleet[0].state(), r.state()); diff != "" {
				t.Fatalf("replica %d differs from the first:\n%s", i, diff)
			}
			r.wantNoHandledRequest()
		}
		pick(random, fleet...).wantRefoldable(project)
	})
}

func TestConcurrentEditsWinFieldByFieldOnTheirClocks(t *testing.T) {
	fleet := newFleet(t, 0, time.Hour, time.Minute)
	ahead, behind := fleet[0], fleet[1]
	ahead.emit(parent, proto.IssueUpdated, &proto.IssueEdit{Title: new("ahead")})
	ahead.emit(parent, proto.IssueMetadataUpdated, &proto.MetadataPatch{Patch: proto.Metadata{"a": []byte(`"ahead"`)}})
	behind.emit(parent, proto.IssueUpdated, &proto.IssueEdit{Title: new("behind"), Body: new("behind")})
	patch := proto.Metadata{"a": []byte(`"behind"`), "b": []byte(`"behind"`)}
	behind.emit(parent, proto.IssueMetadataUpdated, &proto.MetadataPatch{Patch: patch})
	exchange(ahead, behind)
	for _, r := range fleet {
		got := r.issue(parent)
		a, b := got.Metadata.Text("a"), got.Metadata.Text("b")
		if got.Title != "ahead" || got.Body != "behind" || a != "ahead" || b != "behind" {
			t.Errorf("got %+v, want the later clock's title and key a, and the other's body and key b", got)
		}
	}
}

func TestALosingVersionStaysInTheHistory(t *testing.T) {
	fleet := newFleet(t, 0, time.Hour, time.Minute)
	winner := fleet[0].emit(proto.UID{}, proto.JobCreated, jobDocument(job, "ahead"))
	loser := fleet[1].emit(proto.UID{}, proto.JobCreated, jobDocument(job, "behind"))
	exchange(fleet[0], fleet[1])
	for _, r := range fleet {
		versions := query(r, func(v *fold.View) []proto.Event {
			return fold.Versions[proto.JobDefinition](v, project, job)
		})
		if len(versions) != 2 || versions[0].UID != loser.UID || versions[1].UID != winner.UID {
			t.Errorf("versions %v, want the loser and then the winner", versions)
		}
		r.emit(proto.UID{}, proto.RunObserved, runDocument(proto.NewUID(epoch), loser, "a run may cite it", epoch))
	}
}

func TestAWrongClockTouchesOnlyTheRecordsItWrote(t *testing.T) {
	fleet := newFleet(t, 0, time.Minute, 100*365*24*time.Hour)
	sound, wrong := fleet[0], fleet[1]
	future := wrong.emit(parent, proto.IssueUpdated, &proto.IssueEdit{Title: new("from the future")})
	sound.pull(wrong)
	other := sound.emit(proto.UID{}, proto.JobCreated, jobDocument(job, "review"))
	if other.Clock() != (proto.Clock{PhysicalMS: sound.now.UnixMilli()}) {
		t.Errorf("another record got the clock %+v, want the wall clock", other.Clock())
	}
	same := sound.emit(parent, proto.IssueUpdated, &proto.IssueEdit{Title: new("seen")})
	if same.Clock() != (proto.Clock{PhysicalMS: future.HLCPhysicalMS, Counter: 1}) {
		t.Errorf("the same record got the clock %+v, want one tick past %+v", same.Clock(), future.Clock())
	}
}

func TestARedeliveryUndoesNothing(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		fleet := newFleet(t, 0, 0, skew)
		hub, restored := fleet[0], fleet[1]
		child := hub.deliver(1, "Review")
		hub.emit(parent, proto.IssueCheckpointed, checkpointAt(5, 0))
		hub.clear("builder", hub.inbox("builder")[0])
		hub.emit(child, proto.IssueUpdated, &proto.IssueEdit{Title: new("Edited")})
		hub.emit(child, proto.IssueClosed, &proto.Transition{})
		restored.deliver(1, "Review")
		restored.emit(parent, proto.IssueCheckpointed, checkpointAt(1, 0))
		exchange(hub, restored)
		for _, r := range fleet {
			got := r.issue(child)
			handled := got.Metadata[proto.SlotKey("builder")] == nil
			if got.Title != "Edited" || got.Status != proto.StatusClosed || !handled {
				t.Errorf("skew %s: got %+v, want it edited, closed and handled", skew, got)
			}
			if diff := cmp.Diff(*checkpointAt(5, 0), r.state()["checkpoint"]); diff != "" {
				t.Errorf("skew %s: checkpoint (-want +got):\n%s", skew, diff)
			}
		}
	}
}

func TestAClearSparesARequestThatItDidNotSee(t *testing.T) {
	fleet := newFleet(t, 0, 0, time.Hour)
	sender, handler := fleet[0], fleet[1]
	sender.notify(parent, "builder", "first")
	handler.pull(sender)
	handler.clear("builder", handler.inbox("builder")[0])
	sender.notify(parent, "builder", "second")
	exchange(sender, handler)
	for _, r := range fleet {
		if inbox := r.inbox("builder"); len(inbox) != 1 || inbox[0].Message != "second" {
			t.Errorf("inbox %+v, want the second request", inbox)
		}
	}
}

func TestARunKeepsItsEarliestCreationTime(t *testing.T) {
	fleet := newFleet(t, 0, time.Minute, time.Hour)
	version, uid := fleet[0].emit(proto.UID{}, proto.JobCreated, jobDocument(job, "review")), proto.NewUID(epoch)
	fleet[1].pull(fleet[0])
	for i, r := range fleet {
		r.emit(proto.UID{}, proto.RunObserved, runDocument(uid, version, fmt.Sprint("try ", i), r.now))
	}
	exchange(fleet[0], fleet[1])
	for _, r := range fleet {
		runs := query(r, func(v *fold.View) []proto.Run {
			return slices.Collect(v.Runs(project, fold.RunQuery{Job: job}))
		})
		if len(runs) != 1 || runs[0].Summary.Message != "try 1" || !runs[0].CreatedAt.Equal(fleet[0].now) {
			t.Errorf("runs %+v, want one, with the later evidence and the earlier time", runs)
		}
	}
}

func TestTheDigestChangesWithEveryEdit(t *testing.T) {
	r := newFleet(t, 0, 0)[0] // its clock stands, so no update time gives an edit away
	version := r.emit(proto.UID{}, proto.JobCreated, jobDocument(job, "review"))
	for _, edit := range []fold.Draft{
		{Type: proto.ProjectRenamed, Payload: &proto.ProjectName{Name: "platform"}},
		{Type: proto.JobUpdated, Payload: jobDocument(job, "renamed")},
		{Type: proto.RunObserved, Payload: runDocument(proto.NewUID(epoch), version, "", epoch)},
		{Issue: parent, Type: proto.IssueAssigned, Payload: &proto.Assignment{Owner: "builder"}},
		{Issue: parent, Type: proto.IssueCommented, Payload: &proto.CommentText{Body: "Noted."}},
		{Issue: parent, Type: proto.IssueCheckpointed, Payload: checkpointAt(1, 0)},
		{Issue: parent, Type: proto.IssueDeleted, Payload: &proto.Transition{}},
		{
			Issue:   parent,
			Type:    proto.IssueMetadataUpdated,
			Payload: &proto.MetadataPatch{Patch: r.request("builder", "Look.")},
		},
	} {
		before := r.digest(project)
		r.emit(edit.Issue, edit.Type, edit.Payload)
		after := r.digest(project)
		if after.Digest == before.Digest || (after.State == before.State) != (edit.Type == proto.RunObserved) {
			t.Errorf("%s took the digest from %+v to %+v", edit.Type, before, after)
		}
	}
}
