package crontab

import (
	"maps"
	"slices"
	"strings"

	"github.com/katacron/katacron/proto"
)

// importedJob is a job that some import made.
type importedJob struct {
	*proto.Job
	origin origin
	// stem and hash are the parts of a generated name. Any other name is all stem.
	stem, hash string
}

// likeness is one way in which a line and a job can be alike: their keys are equal, and not empty.
type likeness struct {
	line func(*Entry) string
	job  func(*importedJob) string
}

// matching holds the lines that have no job yet, and the names of the jobs that have a line.
type matching struct {
	lines   []*Entry
	claimed map[string]bool
}

// Match gives each entry the name of the job that an earlier import made from its line, and the others names
// that no job of this crontab has. A line that has not changed always keeps its job, wherever it now stands and
// whatever comment is above it. Only the jobs left over go to changed lines, and only where one alone fits.
func (im Import) Match(t *Table, live []proto.Job) {
	m := &matching{claimed: map[string]bool{}}
	for _, e := range t.Entries {
		if e.Wrapped {
			m.claimed[e.Name] = true
		} else {
			m.lines = append(m.lines, e)
		}
	}
	own, others := im.importedJobs(live)
	meaning := likeness{im.meaningOfLine, func(j *importedJob) string { return meaningOfJob(j.Job) }}
	for _, same := range []likeness{sameText, meaning} {
		// Lines that are written alike differ at most in their variables and their comments.
		m.pair(own, same, sameVariables, sameName)
		m.pair(own, same, sameVariables)
		m.pair(own, same, sameName)
		m.pair(own, same)
	}
	// The same line from another file shares its job, unless a comment on another machine sets it apart.
	for _, same := range []likeness{sameText, meaning} {
		m.pair(others, same, sameName)
		m.pair(others, same, bothGenerated)
	}
	machine := likeness{
		func(e *Entry) string { return keyIf(e.comment == "", machineOf(im.Source)) },
		func(j *importedJob) string { return machineOf(j.origin.Source) },
	}
	m.pair(others, sameText, machine)

	free := slices.DeleteFunc(slices.Clone(own), func(j *importedJob) bool { return t.leftOutDigests[j.origin.Digest] })
	command := likeness{func(e *Entry) string { return e.script(im.AnyUser) }, commandOfJob}
	m.pairSole(free, command, sameComment)
	m.pairSole(free, command, noComment)
	m.pairSole(m.withOwnCommand(free), sameCommandHash, noComment)
	// Any crontab may come on standard input, so there a comment alone does not show that it is the same one.
	if !strings.HasSuffix(im.Source, ":-") || slices.ContainsFunc(own, m.hasLine) {
		m.pairSole(free, sameComment, sameSchedule)
		m.pairSole(free, namedByComment)
	}

	taken := maps.Clone(m.claimed)
	for _, j := range own {
		taken[j.Name] = true
	}
	t.assignNames(m.lines, taken)
	for _, e := range t.Entries {
		if !e.Wrapped && !strings.HasPrefix(e.Name, e.comment) {
			t.note(e.Line, "its job keeps the name %q, though the comment above gives another", e.Name)
		}
	}
}

// importedJobs returns the jobs that came from this crontab, and those that came from others.
func (im Import) importedJobs(live []proto.Job) (own, others []*importedJob) {
	for i := range live {
		j := &importedJob{Job: &live[i], origin: originOf(&live[i]), stem: live[i].Name}
		if parts := generatedName.FindStringSubmatch(j.Name); parts != nil {
			j.stem, j.hash = parts[1], parts[2]
		}
		if j.origin.Source == im.Source {
			own = append(own, j)
		} else if j.origin.Source != "" {
			others = append(others, j)
		}
	}
	return own, others
}

func (m *matching) hasLine(j *importedJob) bool { return m.claimed[j.Name] }

// withOwnCommand returns the jobs without a line that share their command with no other such job. Of several that do,
// only the first has the command's hash in its name, which makes it no likelier to be a changed line's.
func (m *matching) withOwnCommand(jobs []*importedJob) []*importedJob {
	jobs = slices.DeleteFunc(slices.Clone(jobs), m.hasLine)
	sharing := map[string]int{}
	for _, j := range jobs {
		sharing[commandOfJob(j)]++
	}
	return slices.DeleteFunc(jobs, func(j *importedJob) bool { return sharing[commandOfJob(j)] > 1 })
}

// pair gives each line the first job that is like it in all these ways.
func (m *matching) pair(jobs []*importedJob, ways ...likeness) {
	m.pairGroups(jobs, ways, func(int, int) bool { return true })
}

// pairSole pairs a line and a job that are alike in all these ways, if no other line or job is like them.
func (m *matching) pairSole(jobs []*importedJob, ways ...likeness) {
	m.pairGroups(jobs, ways, func(lines, jobs int) bool { return lines == 1 && jobs == 1 })
}

func (m *matching) pairGroups(jobs []*importedJob, ways []likeness, accept func(lines, jobs int) bool) {
	jobs = slices.DeleteFunc(slices.Clone(jobs), m.hasLine)
	if len(jobs) == 0 {
		return
	}
	jobGroups := groupBy(jobs, ways, func(way likeness, j *importedJob) string { return way.job(j) })
	lineGroups := groupBy(m.lines, ways, func(way likeness, e *Entry) string { return way.line(e) })
	paired := map[*Entry]bool{}
	for key, lines := range lineGroups {
		alike := jobGroups[key]
		if !accept(len(lines), len(alike)) {
			continue
		}
		for i := range min(len(lines), len(alike)) {
			lines[i].Name = alike[i].Name
			m.claimed[alike[i].Name] = true
			paired[lines[i]] = true
		}
	}
	m.lines = slices.DeleteFunc(m.lines, func(e *Entry) bool { return paired[e] })
}

// groupBy groups the items that have a key for every likeness.
func groupBy[T any](items []T, ways []likeness, keyOf func(likeness, T) string) map[string][]T {
	groups := map[string][]T{}
	keys := make([]string, len(ways))
	for _, item := range items {
		for i, way := range ways {
			keys[i] = keyOf(way, item)
		}
		if !slices.Contains(keys, "") {
			key := digest(keys)
			groups[key] = append(groups[key], item)
		}
	}
	return groups
}

func keyIf(applies bool, key string) string {
	if applies {
		return key
	}
	return ""
}

var (
	sameText = likeness{
		func(e *Entry) string { return e.digest },
		func(j *importedJob) string { return j.origin.Digest },
	}
	sameVariables = likeness{
		func(e *Entry) string { return digest(e.Timezone, e.Env) },
		func(j *importedJob) string { return digest(j.Definition.Trigger.Timezone, j.Definition.Runner.Env) },
	}
	// Until a line is paired, it has the name that a first import would give it.
	sameName = likeness{
		func(e *Entry) string { return e.Name },
		func(j *importedJob) string { return j.Name },
	}
	bothGenerated = likeness{
		func(e *Entry) string { return keyIf(e.Name != e.comment, "generated") },
		func(j *importedJob) string { return keyIf(j.hash != "", "generated") },
	}
	noComment = likeness{
		func(e *Entry) string { return keyIf(e.comment == "", "generated") },
		bothGenerated.job,
	}
	sameComment = likeness{
		func(e *Entry) string { return e.comment },
		func(j *importedJob) string { return j.stem },
	}
	namedByComment  = likeness{sameComment.line, sameName.job}
	sameCommandHash = likeness{
		func(e *Entry) string { return e.commandHash },
		func(j *importedJob) string { return j.hash },
	}
	sameSchedule = likeness{
		func(e *Entry) string { return e.Cron },
		func(j *importedJob) string { return j.Definition.Trigger.Cron },
	}
)

func commandOfJob(j *importedJob) string { return trimCommand(j.Definition.Action.Command) }

// meaningOfLine and meaningOfJob are equal if the job runs the line's command on the line's schedule.
func (im Import) meaningOfLine(e *Entry) string { return e.Cron + "\n" + e.script(im.AnyUser) }

func meaningOfJob(job *proto.Job) string {
	return job.Definition.Trigger.Cron + "\n" + trimCommand(job.Definition.Action.Command)
}

// machineOf returns the user and the host in a source.
func machineOf(source string) string {
	machine, _, _ := strings.Cut(source, ":")
	return machine
}
