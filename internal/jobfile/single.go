package jobfile

import (
	"cmp"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

// Single is a file that defines the one job or workflow which a command writes, such as `update` or `edit`.
type Single[D proto.Definition] struct {
	proto.DefinitionRequest[D]
	// document is nil for a request that is sent as it stands.
	document *Document
}

func kindOf[D proto.Definition]() Kind {
	if _, isJob := any(new(D)).(*proto.JobDefinition); isJob {
		return Job
	}
	return Workflow
}

// ReadSingle reads JSON as a request to the API, and YAML in the short form. It leaves the definition's rules to the
// daemon, since the command may yet add to it.
func ReadSingle[D proto.Definition](name string, text []byte) (*Single[D], error) {
	if jsontext.Value(text).IsValid() || startsAsJSON(name, text) && !isYAML(name) {
		var s Single[D]
		err := proto.Decode(text, &s.DefinitionRequest)
		if err == nil && s.Definition == nil {
			err = s.Validate()
		}
		return &s, err
	}
	d, err := readOnlyDocument(name, text, kindOf[D]())
	if err != nil {
		e := proto.AsError(err)
		e.Hint = cmp.Or(e.Hint, textio.NoBreakSpaceHint(text))
		return nil, e
	}
	definition, isJob := any(d.Job).(*D)
	if !isJob {
		definition = any(d.Workflow).(*D)
	}
	request := proto.DefinitionRequest[D]{
		Actor: d.Actor, Name: d.Name, Definition: definition, ExpectedEventUID: d.Expected,
	}
	return &Single[D]{request, d}, nil
}

func readOnlyDocument(name string, text []byte, kind Kind) (*Document, error) {
	sources, err := sourcesOf(name, text)
	if err != nil {
		return nil, err
	}
	if len(sources) != 1 {
		return nil, fileError(name, 0, "must define one %s, but has %d documents", kind, len(sources))
	}
	d := &Document{Source: sources[0]}
	d.Number = 1
	decode := d.decodeJob
	if kind == Workflow {
		decode = d.decodeWorkflow
	}
	if err := decode(); err != nil {
		return nil, d.Blame(err)
	}
	return d, nil
}

// IsEmpty reports whether a file holds nothing but comments and white space.
func IsEmpty(name string, text []byte) bool {
	sources, err := sourcesOf(name, text)
	return err == nil && len(sources) == 0
}

// IsShortJob reports whether the file has a job in the short form, which needs a call of Complete.
func (s *Single[D]) IsShortJob() bool { return s.document != nil && s.document.Job != nil }

// LeavesOutEnabled reports whether the file has a job in the short form, and does not say if that is on.
func (s *Single[D]) LeavesOutEnabled() bool {
	return s.IsShortJob() && s.document.wish == wishUnsaid && !s.document.TimedPause()
}

// Complete looks up the names in a job. If its file leaves out enabled, it stays on or paused as it is in the version
// that it replaces, which is nil for a new job.
func (s *Single[D]) Complete(c Catalog, replaced *D) error {
	d := s.document
	if was := any(replaced).(*proto.JobDefinition); was != nil && s.LeavesOutEnabled() {
		d.Job.Enabled, d.Job.PausedUntil = was.Enabled, was.PausedUntil
	}
	return s.Blame(c.link(d))
}

// Blame adds the place in the file to an error about the definition, and returns any other as it is.
func (s *Single[D]) Blame(err error) error {
	if err == nil || s.document == nil || proto.AsError(err).Code != proto.CodeValidation {
		return err
	}
	return s.document.Blame(err)
}
