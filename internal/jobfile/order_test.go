package jobfile

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/katacron/katacron/proto"
)

func chainYAML(name string, upstream ...string) string {
	trigger := "{kind: manual}"
	if len(upstream) > 0 {
		trigger = "{after: {jobs: [" + strings.Join(upstream, ", ") + "]}}"
	}
	return fmt.Sprintf("---\nname: %s\ndefinition: {trigger: %s, action: {command: x}}\n", name, trigger)
}

// randomChains returns files for some of eight jobs, which form chains without a cycle, in any order.
func randomChains(r *rand.Rand) string {
	var names, files []string
	for _, n := range r.Perm(8)[:3+r.IntN(6)] {
		upstream := slices.DeleteFunc(slices.Clone(names), func(string) bool { return r.IntN(3) > 0 })
		names = append(names, fmt.Sprint("job", n))
		files = append(files, chainYAML(names[len(names)-1], upstream...))
	}
	r.Shuffle(len(files), func(i, j int) { files[i], files[j] = files[j], files[i] })
	return strings.Join(files, "")
}

// reaches reports whether a job comes after another, by any way. Every job on the way must be live.
func reaches(t *testing.T, live map[proto.UID]proto.Job, from, to proto.UID) bool {
	return slices.ContainsFunc(live[from].Definition.Trigger.Upstream(), func(above proto.UID) bool {
		if _, ok := live[above]; !ok {
			t.Fatalf("%s comes after a job that is missing", live[from].Name)
		}
		return above == to || reaches(t, live, above, to)
	})
}

func TestNoStepOfAPlanLeavesACycleOrAMissingUpstreamJob(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	live := map[proto.UID]proto.Job{}
	for range 200 {
		project := Target{NewUID: newUID, Prune: true}
		for _, job := range live {
			project.Jobs = append(project.Jobs, job)
		}
		documents := read(t, "f.yaml", randomChains(r))
		for _, stage := range must(project.Plan(documents)).Stages() {
			for _, i := range r.Perm(len(stage)) {
				step := stage[i]
				delete(live, step.UID)
				if step.Action != Deleted {
					live[step.UID] = stored(t, step, step.Document.Job)
				}
				if reaches(t, live, step.UID, step.UID) {
					t.Fatalf("writing %s closes a cycle", step.Name)
				}
				for uid := range live {
					reaches(t, live, uid, proto.UID{})
				}
			}
		}
		if len(live) != len(documents) {
			t.Fatalf("%d files left %d jobs", len(documents), len(live))
		}
	}
}

func TestABrokenChainIsRefusedAtItsPlace(t *testing.T) {
	var ring string
	for i := range 12 {
		ring += chainYAML(fmt.Sprint("j", i), fmt.Sprint("j", (i+1)%12))
	}
	after := func(fields string) string {
		return "name: a\ndefinition: {trigger: {after: {" + fields + "}}, action: {command: x}}"
	}
	for files, want := range map[string]string{
		chainYAML("a", "a"): `line 3 (document 1): definition.trigger.after.jobs: the jobs would wait for each other`,
		ring:                `"j9" after ... after "j0"`,
		chainYAML("a", "b") + chainYAML("b", "c") + chainYAML("c", "b"): `(document 2)`,
		chainYAML("a", "b"):      `after.jobs: neither the files nor the project has a job named "b"`,
		chainYAML("a", "b", "b"): `after.jobs: names the job "b" twice`,
		chainYAML("a", `" "`):    `after.jobs: has an empty name`,
		after(""):                `after.jobs: must name from 1 to 50 jobs, not 0`,
		after("job_uids: [01ARZ3NDEKTSV4RRFFQ69G5FAA]"):            `is not a live job`,
		after("job_uids: [01ARZ3NDEKTSV4RRFFQ69G5FAA], jobs: [b]"): `is not allowed beside job_uids`,
		chainYAML("a", slices.Repeat([]string{"b"}, 51)...):        `names 51 jobs; the limit is 50`,
	} {
		documents, err := Read("f.yaml", []byte(files))
		if err == nil {
			_, err = target(nil).Plan(documents)
		}
		wantRefusal(t, err, want)
	}
}
