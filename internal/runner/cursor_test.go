package runner_test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/proto"
)

// cursor is an action that carries /next into /from, with any further members of its state.
func cursor(members ...string) string {
	state := append([]string{`"cursor_from":"/next","cursor_into":"/from"`}, members...)
	return `"action":{"kind":"execute","function":{"name":"fn","state":{` + strings.Join(state, ",") + `}}}`
}

func schemas(input, output string) func(*runner.Config) {
	return func(c *runner.Config) {
		c.Functions["fn"] = runner.Function{URL: c.Functions["fn"].URL, InputSchema: input, OutputSchema: output}
	}
}

// call runs a function that gives the output, and returns the input that it got.
func (w *worker) call(j *job, output string) string {
	w.s.t.Helper()
	w.s.fn.answer(http.StatusOK, output)
	n := len(w.s.fn.inputs())
	w.fire(j, fmt.Sprint(n))
	return w.s.fn.inputs()[n]
}

func TestCursorAdvancesOnlyOnHTTP200WithJSONThatFitsTheSchema(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", cursor()), s.run(schemas("", `{"properties":{"next":{"type":"integer"}}}`))
	want(t, "without an initial value", w.call(j, `{"next":1}`), `{}`)
	for i, c := range []struct {
		status int
		output string
	}{
		{500, `{"next":2}`},
		{201, `{"next":2}`},
		{200, `{"next":2`},
		{200, `{"next":2} 3`},
		{200, ``},
		{200, `{"next":"2"}`},
	} {
		s.fn.answer(c.status, c.output)
		want(t, fmt.Sprint(c), w.fire(j, fmt.Sprint("bad", i)).Status, proto.RunFailed)
	}
	want(t, "after the failures", w.call(j, `{"next":3}`), `{"from":1}`)
	want(t, "after a success", w.call(j, `{}`), `{"from":3}`)
}

func TestCursorCarriesForwardWhenThePointerResolvesToNothing(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", cursor(`"initial":0`)), s.run()
	w.call(j, `{"next":1}`)
	for _, output := range []string{`{}`, `[]`, `"next"`, `{}`} {
		want(t, "input", w.call(j, output), `{"from":1}`)
		want(t, output, w.status(j).LastOutcome, proto.FireSucceeded)
	}
}

func TestCursorKeepsItsShapeAndItsDigits(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		w := s.run()
		for i, value := range []string{`0`, `false`, `"page-2"`, `{"at":[1,2]}`, `123456789012345678901234567890.50`} {
			j := s.job(fmt.Sprint("j", i), placed, cursor(`"initial":`+value))
			want(t, "initial", w.call(j, `{"next":[`+value+`]}`), `{"from":`+value+`}`)
			want(t, "stored", w.call(j, `{}`), `{"from":[`+value+`]}`)
		}
	})
}

func TestCursorIsSharedByManualAndScheduledFiresWithNoRetryBetween(t *testing.T) {
	s := newSite(t)
	action := strings.Replace(cursor(), `"state"`, `"input":{"frozen":true,"from":"x"},"state"`, 1)
	j, w := s.job("j", hourly, all, action), s.run()
	w.call(j, `{"next":1}`)
	s.fn.answer(http.StatusServiceUnavailable, "")
	for hour := 1; hour <= 2; hour++ {
		w.advance(time.Hour)
		w.through(j, hour)
		w.restart()
	}
	want(t, "inputs", s.fn.inputs(), `[{"from":"x","frozen":true} {"from":1,"frozen":true} {"from":1,"frozen":true}]`)
}

func TestCursorAndInputMustFitTheSchemaBeforeTheCall(t *testing.T) {
	s := newSite(t)
	plain, j := s.job("plain"), s.job("j", cursor(`"initial":0`))
	w := s.run(schemas(`{"required":["from"],"properties":{"from":{"type":"integer"}}}`, ""))
	plain.trigger("1")
	want(t, "spec", w.skipped(plain, proto.DispatchStartFailed).Conditions[0].Status, "False")
	s.fn.answer(http.StatusOK, `{"next":"private"}`)
	want(t, "a fire whose cursor no call could take", w.fire(j, "unfit").Status, proto.RunFailed)
	want(t, "the next input", w.call(j, `{"next":987654}`), `{"from":0}`)
	schemas(`{"properties":{"from":{"maximum":0}}}`, "")(&w.cfg)
	w.restart()
	j.trigger("stricter")
	status := w.skipped(j, proto.DispatchStartFailed)
	shown := given(proto.Encode([]any{status, s.runs(j)}))
	want(t, "the cursor is shown", regexp.MustCompile("private|987,?654").Match(shown), false)
	want(t, "calls and runs", []int{len(s.fn.inputs()), len(s.runs(j))}, "[2 2]")
}

func TestCursorThatCannotBeStoredFailsTheFireAndIsCounted(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", cursor(`"initial":0`)), s.run(withMetrics)
	w.call(j, `{"next":"`+strings.Repeat("x", proto.MaxCursorBytes)+`"}`)
	want(t, "outcome", []any{w.status(j).LastOutcome, reason(s.runs(j)[0])}, "[Failed reason: cursor_write_failed]")
	m := w.metrics(j)
	counts := []string{m["cursor_write_failures_total"], m["fires_total/Failed"], m["fires_total/Succeeded"]}
	want(t, "metrics", counts, "[1 1 ]")
	want(t, "the next input", w.call(j, `{}`), `{"from":0}`)
}

func TestCursorInADefaultStoreStaysWithItsJobAndANamedOneIsShared(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		named := cursor(`"store":{"name":"marks"}`)
		own, first, w := s.job("own", placed, cursor()), s.job("first", placed, named), s.run()
		w.call(own, `{"next":1}`)
		w.call(first, `{"next":2}`)
		places := []string{w.status(own).Cursor.Ref, w.status(first).Cursor.Ref}
		want(t, "places", places, "[own-state/cursor marks/cursor]")
		first.delete()
		own.delete()
		w.overview()
		namesake := s.job("own", placed, cursor())
		want(t, "a new job of its name", w.call(namesake, `{}`), `{}`)
		namesake.delete()
		own.restore()
		want(t, "restored", w.call(own, `{}`), `{"from":1}`)
		want(t, "made anew", w.call(s.job("second", placed, named), `{}`), `{"from":2}`)
		third := s.job("third", placed, cursor(`"store":{"name":"marks","key":"other"}`))
		want(t, "another key", w.call(third, `{}`), `{}`)
	})
}

func TestCursorOfAnOlderFireNeverOverwritesANewerOne(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		j, w := s.job("j", placed, allow, cursor()), s.run()
		s.fn.answer(http.StatusOK, `{"next":"older"}`)
		release := s.fn.hold()
		j.trigger("older")
		s.fn.called(1)
		s.fn.answer(http.StatusOK, `{"next":"newer"}`)
		j.trigger("newer")
		w.until(j, "the newer has ended", func(s runner.JobStatus) bool { return s.LastOutcome != "" })
		release()
		w.idle(j)
		want(t, "input", w.call(j, `{}`), `{"from":"newer"}`)
	})
}

func TestCursorIsOnTheHubForOneAndWithTheRunnerForEach(t *testing.T) {
	s := newSite(t)
	shared, own, a := s.job("shared", cursor()), s.job("own", each, cursor()), s.run()
	a.call(shared, `{"next":"private-1"}`)
	a.call(own, `{"next":"private-2"}`)
	want(t, "providers", []string{a.status(shared).Cursor.Provider, a.status(own).Cursor.Provider}, "[hub runner]")
	a.restart()
	want(t, "after a restart", a.call(own, `{}`), `{"from":"private-2"}`)
	shown := string(given(proto.Encode(a.overview()))) + s.Get(shared.path()+"/status").Body + s.Get("export").Body
	want(t, "a cursor is shown", strings.Contains(shown, "private-"), false)
	a.stop()

	s.Advance(time.Hour) // so that the new runner ignores the earlier triggers
	b := s.worker("b").start()
	want(t, "the hub's", b.call(shared, `{}`), `{"from":"private-1"}`)
	want(t, "its own", b.call(own, `{}`), `{}`)
}

func TestCursorWithAnEmptyPointerIsTheWholeOutputOrInput(t *testing.T) {
	s := newSite(t)
	from := s.job("from", strings.Replace(cursor(), `"/next"`, `""`, 1))
	into := s.job("into", strings.Replace(cursor(), `"/from"`, `""`, 1))
	w := s.run()
	w.call(from, `{"page": 2}`)
	want(t, "the whole output", w.call(from, `{}`), `{"from":{"page":2}}`)
	w.call(into, `{"next":{"page":2}}`)
	want(t, "the whole input", w.call(into, `{}`), `{"page":2}`)
	required := proto.RequiredFeatures(&proto.Document[proto.JobDefinition]{Definition: proto.JobDefinition{
		Action: proto.Action{Function: &proto.Function{State: &proto.FunctionState{CursorInto: "/from"}}},
	}})
	want(t, "peers need the fleet's feature", slices.Contains(required, proto.FeatureFleet), true)
}
