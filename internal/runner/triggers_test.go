package runner_test

import (
	"strings"
	"testing"
)

func TestAMachineDropsTheTriggersFromBeforeTheJobCameToBeForIt(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", command(waitsForGo), `"runner":{"placement":"each","target":"role!=web"}`), s.run()
	w.idle(j)
	j.trigger("first")
	w.started(1)
	j.trigger("stale")
	s.Do("POST projects/p/machines/a/tags", `{"set":{"role":"web"}}`)
	s.await("the runner has let the job go", func() bool { return len(w.taken()) == 0 })
	s.Do("POST projects/p/machines/a/tags", `{"set":{"role":"db"}}`)
	s.await("it has the job again", func() bool { return len(w.taken()) == 1 })
	w.write("go", "")
	w.fire(j, "last")
	want(t, "what has started", strings.Fields(w.read("started")), "[manual:first manual:last]")
}
