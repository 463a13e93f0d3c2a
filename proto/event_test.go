package proto_test

import (
	"bytes"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/proto"
)

// spelledEvent is testdata/event.json as a daemon shows it, respelled by some other tool.
const spelledEvent = `{
	"id": 7, "project_id": 1, "project_name": "ops",
	"content_hash": "bf64372b53a655e4cc2f83f76298666e2d09d3aa9b8d1e8ad3beec8b2d13f884",
	"uid": "01arz3ndektsv4rrffq69g5fad", "type": "issue.metadata_updated", "actor": "zo\u00eb",
	"project_uid": "01ARZ3NDEKTSV4RRFFQ69G5FAC", "origin_instance_uid": "01ARZ3NDEKTSV4RRFFQ69G5FAB",
	"issue_uid": "01ARZ3NDEKTSV4RRFFQ69G5FAA", "hlc_physical_ms": 1791277200120, "hlc_counter": 3,
	"created_at": "2026-10-06T09:00:00.120+00:00",
	"payload": {"patch": {
		"b": "\u003c\u00e9\/\u0022\u000a\u001F\u003e",
		"a": {"list": [1.10, -0, 1E+2], "big": 12345678901234567890123}
	}}
}`

// Every stored hash rests on this form: if the test fails, the code is wrong.
func TestTheCanonicalFormOfAnEventNeverChanges(t *testing.T) {
	want, err := os.ReadFile("testdata/event.json")
	must(t, err)
	var event proto.Event
	must(t, proto.Decode([]byte(spelledEvent), &event))
	data, hash, err := event.Seal()
	must(t, err)
	if !bytes.Equal(data, bytes.TrimSpace(want)) || hash != event.ContentHash {
		t.Errorf("got %s\n%s\nwant %s\n%s", hash, data, event.ContentHash, want)
	}
}

func TestSealGivesTheCanonicalFormOfTheEncodedContent(t *testing.T) {
	at := time.Date(2026, time.October, 6, 11, 0, 0, 120_000_000, time.UTC)
	full := proto.Content{
		Actor:         "zo\u00eb \"<\\\u2028\x7f\n",
		CreatedAt:     at,
		HLCCounter:    3,
		HLCPhysicalMS: at.UnixMilli(),
		Type:          proto.IssueCreated,
		IssueUID:      proto.NewUID(at),
		Origin:        proto.NewUID(at),
		ProjectUID:    proto.NewUID(at),
		UID:           proto.NewUID(at),
		Payload:       []byte(`{"b": 1.0, "a": "\u0041"}`),
	}
	for _, field := range reflect.VisibleFields(reflect.TypeOf(full)) {
		if reflect.ValueOf(full).FieldByIndex(field.Index).IsZero() {
			t.Fatalf("the test does not set %s", field.Name)
		}
	}
	for _, content := range []proto.Content{full, {Payload: []byte("{}")}} {
		want, err := proto.Encode(content)
		must(t, err)
		want, err = proto.Canonical(want)
		must(t, err)
		if got, _, err := content.Seal(); err != nil || !bytes.Equal(got, want) {
			t.Errorf("got %s, %v\nwant %s", got, err, want)
		}
	}
	for _, bad := range []proto.Content{{Actor: "\xff"}, {Type: "\xff"}, {CreatedAt: at.AddDate(9000, 0, 0)}} {
		bad.Payload = []byte("{}")
		if got, _, err := bad.Seal(); err == nil {
			t.Errorf("got %s, want an error", got)
		}
	}
}

// A child whose UID was derived in another way would be delivered a second time.
func TestTheDerivationOfAUIDNeverChanges(t *testing.T) {
	job, err := proto.ParseUID("01ARZ3NDEKTSV4RRFFQ69G5FAA")
	must(t, err)
	at := time.Date(2026, time.October, 6, 11, 0, 0, 0, time.FixedZone("", 7200))
	if got, want := proto.DeriveUID(job, at), "01M4871WM0KP0PRN32VJ6MN5TM"; got.String() != want || !got.Derived() {
		t.Errorf("got %s, want %s", got, want)
	}
	if drawn := proto.NewUIDFrom(at, bytes.NewReader(bytes.Repeat([]byte{0xff}, 10))); drawn.Derived() {
		t.Errorf("the drawn UID %s passes for a derived one", drawn)
	}
}

func TestOptionsKeepTheSpellingOfTheirNumbers(t *testing.T) {
	const options = `{"big":12345678901234567890123,"huge":1e999,"price":1.10,"zero":-0.0}`
	var definition proto.JobDefinition
	must(t, proto.Decode([]byte(set(t, executeJob, "options", options)), &definition))
	must(t, definition.Validate())
	data, err := proto.Encode(definition)
	must(t, err)
	data, err = proto.Canonical(data)
	must(t, err)
	if !strings.Contains(string(data), options) {
		t.Errorf("got %s, want it to hold %s", data, options)
	}
}

func TestRulesOfAnEnvelope(t *testing.T) {
	acceptEvent := func(document string) error {
		var event proto.Event
		must(t, proto.Decode([]byte(document), &event))
		payload, err := event.Decode()
		if err != nil {
			return err
		}
		return event.Validate(payload)
	}
	checkRules(t, acceptEvent, spelledEvent, []rule{
		{"uid", "", "uid: is required"},
		{"origin_instance_uid", "", "origin_instance_uid: is required"},
		{"project_uid", "", "project_uid: is required"},
		{"issue_uid", "", "issue_uid: is required"},
		{"actor", "", "actor: is required"},
		{"created_at", `"2026-10-06T11:00:00+02:00"`, "created_at: is not allowed outside UTC"},
		{"hlc_physical_ms", "-1", "hlc_physical_ms: -1 is out of range"},
		{"hlc_counter", "9007199254740992", "hlc_counter: …out of range"},
		{"type", `"issue.teleported"`, "type: …not an event type that this version knows"},
		{"payload", `"{}"`, "payload: must be an object"},
		{"payload/extra", "1", "extra: unknown field"},
		{"payload/patch/cron.occurrence", "null", "patch.cron.occurrence: …native delivery"},
	})
}

func TestAnEventIsBoundedByItsType(t *testing.T) {
	for eventType, most := range map[proto.EventType]int{proto.RunObserved: 96 << 10, proto.IssueCreated: 512 << 10} {
		seal := func(padding int) ([]byte, error) {
			data, _, err := (&proto.Content{Type: eventType, Payload: []byte(text("x", padding))}).Seal()
			return data, err
		}
		empty, err := seal(0)
		must(t, err)
		_, err = seal(most - len(empty))
		must(t, err)
		if _, err := seal(most - len(empty) + 1); err == nil || proto.AsError(err).Code != proto.CodeTooLarge {
			t.Errorf("a %s event of %d bytes: got error %v, want too_large", eventType, most+1, err)
		}
	}
}

func TestAHighCounterIsReachedOnlyOneTickAtATime(t *testing.T) {
	seen := proto.Clock{PhysicalMS: 1000, Counter: 1 << 40}
	for clock, want := range map[proto.Clock]bool{
		{PhysicalMS: 5000, Counter: 7}:         true,
		{PhysicalMS: 1000, Counter: 1<<40 + 1}: true,
		{PhysicalMS: 1000, Counter: 1<<40 + 2}: false,
		{PhysicalMS: 5000, Counter: 1 << 40}:   false,
	} {
		if clock.Reachable(seen) != want {
			t.Errorf("%+v reachable from %+v: %t", clock, seen, !want)
		}
	}
}
