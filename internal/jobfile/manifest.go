// Package jobfile reads and writes the files that `kata apply` takes, and works
// out what would make a project match them.
//
// It must not open a file, reach a daemon or read the clock. A definition's
// rules are proto's: this package only says where in a file one was broken.
package jobfile

import (
	"bytes"
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

// MaxFileBytes bounds one file, which leaves 10,000 jobs over 3 KiB each.
const MaxFileBytes = 32 << 20

// StandardInput is the name for Read of the text that came from there.
const StandardInput = "standard input"

// What is decoded can take a hundred times the room of its text, so these are checked first.
const (
	maxDocuments     = 100_000
	maxDocumentBytes = proto.MaxRequestBytes // without white space
)

// Kind says what a document defines.
type Kind string

// The kinds.
const (
	Job      Kind = "job"
	Workflow Kind = "workflow"
)

// Document is one job or workflow, valid in all that needs no stored state.
type Document struct {
	Source
	// Namespace is the project that a manifest asks for, if it does.
	Namespace string
	Name      string
	Actor     string
	Expected  proto.UID
	// Exactly one of Job and Workflow is set.
	Job      *proto.JobDefinition
	Workflow *proto.WorkflowDefinition
	// workflowName and upstreamNames stand for the job's workflow_uid and job_uids, which Plan fills in.
	workflowName  string
	upstreamNames []string
	// TriggerID asks for one run of the job for each distinct value.
	TriggerID string
	wish      wish

	// isRecord says that `show` or `list` printed the document, and uid is then the UID that it had.
	isRecord bool
	uid      proto.UID
	// Deleted marks the record of a deleted job or workflow, which asks for nothing.
	Deleted bool
}

// Kind returns what the document defines.
func (d *Document) Kind() Kind {
	if d.Job != nil {
		return Job
	}
	return Workflow
}

// Read returns the documents in a file's text, which is UTF-8 without a byte
// order mark. The name goes into errors, and its extension tells JSON from YAML.
func Read(name string, text []byte) ([]*Document, error) {
	documents, err := readDocuments(name, text)
	if err == nil {
		return documents, nil
	}
	e := proto.AsError(err)
	e.Hint = cmp.Or(e.Hint, textio.NoBreakSpaceHint(text))
	return nil, cmp.Or[error](foreignFormat(name, text), e)
}

func readDocuments(name string, text []byte) ([]*Document, error) {
	sources, err := sourcesOf(name, text)
	if err != nil {
		return nil, err
	}
	documents := make([]*Document, len(sources))
	for i, source := range sources {
		source.Number = i + 1
		documents[i] = &Document{Source: source}
		if err := documents[i].decode(); err != nil {
			return nil, documents[i].Blame(err)
		}
	}
	return documents, nil
}

// Takes reports whether a directory's entry of this name is a file to read.
func Takes(name string) bool {
	return !strings.HasPrefix(name, ".") && (hasExtension(name, ".json") || isYAML(name))
}

func hasExtension(name, extension string) bool {
	return strings.EqualFold(filepath.Ext(name), extension)
}

func isYAML(name string) bool { return hasExtension(name, ".yaml") || hasExtension(name, ".yml") }

func startsAsJSON(name string, text []byte) bool {
	start := bytes.TrimSpace(text)
	return hasExtension(name, ".json") || len(start) > 0 && (start[0] == '{' || start[0] == '[')
}

// sourcesOf never reads broken JSON as YAML, where a misspelt true would pass
// for a string, unless the file's name says that it is YAML.
func sourcesOf(name string, text []byte) ([]Source, error) {
	if startsAsJSON(name, text) {
		if sources, err := split(name, text); err == nil || !isYAML(name) {
			return sources, err
		}
	}
	text, err := yamlToJSON(name, text)
	if err != nil {
		return nil, err
	}
	return split(name, text)
}

// outline is what tells the forms of document apart.
type outline struct {
	APIVersion jsontext.Value `json:"apiVersion"`
	Kind       jsontext.Value `json:"kind"`
	Spec       jsontext.Value `json:"spec"`
	UID        jsontext.Value `json:"uid"`
	Author     jsontext.Value `json:"author"`
	Definition struct {
		Kind    jsontext.Value `json:"kind"`
		Trigger jsontext.Value `json:"trigger"`
		Action  jsontext.Value `json:"action"`
		Runner  jsontext.Value `json:"runner"`
		Monitor jsontext.Value `json:"monitor"`
		Steps   jsontext.Value `json:"steps"`
	} `json:"definition"`
}

func (d *Document) decode() error {
	if d.text.Kind() != '{' {
		return proto.Errorf(proto.CodeValidation,
			"must be an object: a request with a name and a definition, or a ScheduledFunction manifest")
	}
	if len(d.text) > maxDocumentBytes {
		compact, _ := jsontext.AppendFormat(nil, d.text, jsontext.AllowDuplicateNames(true))
		if len(compact) > maxDocumentBytes {
			return proto.Errorf(proto.CodeValidation,
				"is %d bytes without its layout; the limit is %d", len(compact), maxDocumentBytes)
		}
	}
	var o outline
	// An error is left to the strict decoding below, which explains it better.
	_ = json.Unmarshal(d.text, &o, jsontext.AllowDuplicateNames(true))
	d.isRecord = o.UID != nil && o.Author != nil
	switch inner := o.Definition; {
	case o.APIVersion != nil || o.Spec != nil || string(o.Kind) == `"`+scheduledFunctionKind+`"`:
		return d.decodeScheduledFunction()
	case inner.Steps != nil && inner.Trigger == nil && inner.Action == nil:
		if err := d.decodeWorkflow(); err != nil {
			return err
		}
		return validate(d.Name, d.Workflow)
	case inner.Kind != nil, inner.Trigger != nil, inner.Action != nil, inner.Runner != nil, inner.Monitor != nil:
		if err := d.decodeJob(); err != nil {
			return err
		}
		return validate(d.Name, d.Job)
	default:
		return cmp.Or[error](
			proto.Decode(d.text, new(request[map[string]jsontext.Value])),
			invalid("definition", "must be a job, with a trigger, or a workflow, with steps"),
		)
	}
}

func invalid(field, format string, args ...any) *proto.Error {
	return proto.Errorf(proto.CodeValidation, "%s: %s", field, fmt.Sprintf(format, args...)).WithData("field", field)
}
