package function

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/katacron/katacron/proto"
)

// ECMA-262 patterns backtrack, so these bound the matching of all the strings in one value.
const (
	maxMatchTime    = 2 * time.Second
	maxBacktracking = 1 << 24
)

// Schema is a JSON Schema. It is safe for concurrent use.
type Schema struct {
	compiled  *jsonschema.Schema
	matchTime time.Duration

	// The library gives a pattern no way to report a failure, and no context. So one value is checked at a time,
	// and the patterns keep the state of that check here.
	checking sync.Mutex
	timeLeft time.Duration
	// undecided is the first pattern whose match was given up.
	undecided *pattern
}

// CompileSchema reads a JSON Schema, which may refer to other files but to nothing on the network.
func CompileSchema(path string, text []byte) (*Schema, error) {
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		if _, explained := proto.Canonical(text); explained != nil {
			err = explained // it has the line
		}
		return nil, err
	}
	s := &Schema{matchTime: maxMatchTime}
	compiler := jsonschema.NewCompiler()
	compiler.UseRegexpEngine(s.compilePattern)
	if err := compiler.AddResource(path, document); err != nil {
		return nil, err
	}
	s.compiled, err = compiler.Compile(path)
	invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err)
	if ok && strings.HasSuffix(invalid.URL, path+"#") {
		if broken, ok := errors.AsType[*jsonschema.ValidationError](invalid.Err); ok {
			return nil, fmt.Errorf("is not a valid JSON Schema: %w", firstCause(broken))
		}
	}
	return s, err
}

func firstCause(broken *jsonschema.ValidationError) *jsonschema.ValidationError {
	for len(broken.Causes) > 0 {
		broken = broken.Causes[0]
	}
	return broken
}

var posixClass = regexp.MustCompile(`\[:\^?[a-z]+:\].*\]`)

// compilePattern reads ECMA-262 with the u flag, as JSON Schema asks. That refuses much that schemas have, such as
// \_, (?i) or [[:digit:]]. For those, Go's syntax comes before ECMA-262 without the flag, to which \pL is two letters.
func (s *Schema) compilePattern(source string) (jsonschema.Regexp, error) {
	limit := regexp2.OptionMaxBacktrackingStackSize(maxBacktracking)
	compiled, err := regexp2.Compile(source, regexp2.ECMAScript|regexp2.Unicode, limit)
	// The engine lets the last bracket of a POSIX class pass as a letter.
	if err != nil || posixClass.MatchString(source) {
		if linear, err := regexp.Compile(source); err == nil {
			return linear, nil
		}
	}
	if err != nil {
		if compiled, err = regexp2.Compile(source, regexp2.ECMAScript, limit); err != nil {
			return nil, err
		}
	}
	return &pattern{compiled, s}, nil
}

type pattern struct {
	compiled *regexp2.Regexp
	schema   *Schema
}

func (p *pattern) String() string { return p.compiled.String() }

// MatchString is called only within the schema's check.
func (p *pattern) MatchString(text string) bool {
	s := p.schema
	if s.undecided != nil {
		return false
	}
	start := time.Now()
	p.compiled.MatchTimeout = s.timeLeft
	matched, err := p.compiled.MatchString(text)
	if s.timeLeft -= time.Since(start); err != nil || s.timeLeft <= 0 {
		s.undecided = p
	}
	return matched
}

// check names the rule that a value breaks and nothing of the value, which may hold a cursor. Without a schema,
// every value passes.
func (s *Schema) check(what string, value []byte) error {
	if s == nil {
		return nil
	}
	instance, err := jsonschema.UnmarshalJSON(bytes.NewReader(value))
	if err == nil {
		s.checking.Lock()
		defer s.checking.Unlock()
		s.timeLeft, s.undecided = s.matchTime, nil
		err = s.compiled.Validate(instance)
		// Under not or patternProperties, a match that was given up would otherwise let the value pass.
		if s.undecided != nil {
			return fmt.Errorf("the %s could not be checked: the schema's pattern %.200q needs more than %s, "+
				"or too much memory", what, s.undecided, s.matchTime)
		}
	}
	if err == nil {
		return nil
	}
	rule := "its root"
	if broken, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		broken = firstCause(broken)
		_, place, _ := strings.Cut(broken.SchemaURL, "#")
		rule = "#" + strings.Join(append([]string{place}, broken.ErrorKind.KeywordPath()...), "/")
	}
	return fmt.Errorf("the %s breaks the %[1]s schema at %.200s", what, rule)
}
