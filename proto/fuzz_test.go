package proto_test

import (
	"bytes"
	"os"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/internal/testkit"
	"github.com/katacron/katacron/proto"
)

// Every stored hash depends on this spelling, so it is held to the library's, however it is made.
func FuzzCanonicalJSON(f *testing.F) {
	for _, seed := range []string{
		`{"a":1,"b":[true,null,{"c":"d"}]}`,
		` { "b" : 1.10 , "a" : [-0, 1E+999] } `,
		`{"\ud83d\ude00":1,"\uffff":2,"😁":3,"ﬁ":4,"":5}`,
		`"\u0041\/\u2028\u001f\n<é"`,
		`{"a":1,"\u0061":2}`,
		`{"a":1,"a":1}`,
		`{"a!":1,"a":2,"a\"":3}`,
		`"\ud800"`,
		"\"\xff\"",
		`1 2`,
		`[01]`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		want, wantErr := jsontext.AppendFormat(nil, data, jsontext.ReorderRawObjects(true))
		got, err := proto.Canonical(bytes.Clone(data))
		testkit.Refusal(t, err)
		if (err == nil) != (wantErr == nil) || err == nil && !bytes.Equal(got, want) {
			t.Fatalf("got %s, %v; want %s, %v", got, err, want, wantErr)
		}
		if err != nil {
			return
		}
		escaped, err := jsontext.AppendFormat(nil, data,
			jsontext.SpaceAfterComma(true), jsontext.EscapeForHTML(true), jsontext.EscapeForJS(true))
		must(t, err)
		for _, respelled := range [][]byte{want, escaped} {
			if again, err := proto.Canonical(bytes.Clone(respelled)); err != nil || !bytes.Equal(again, want) {
				t.Fatalf("%s became %s, %v; want %s", respelled, again, err, want)
			}
		}
	})
}

// An event that one replica takes must have the same hash on the next.
func FuzzEventSealsTheSameAgain(f *testing.F) {
	data, err := os.ReadFile("testdata/event.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		sealed, hash, err := seal(data)
		testkit.Refusal(t, err)
		if err != nil {
			return
		}
		want, err := jsontext.AppendFormat(nil, sealed, jsontext.ReorderRawObjects(true))
		if err != nil || !bytes.Equal(sealed, want) {
			t.Fatalf("%s is not canonical, as %s is: %v", sealed, want, err)
		}
		if again, hashAgain, err := seal(sealed); err != nil || hashAgain != hash {
			t.Fatalf("%s became %s: %v", sealed, again, err)
		}
	})
}

func seal(data []byte) ([]byte, proto.Hash, error) {
	var content proto.Content
	if err := proto.Decode(data, &content); err != nil {
		return nil, proto.Hash{}, err
	}
	payload, err := content.Decode()
	if err == nil {
		err = content.Validate(payload)
	}
	if err != nil {
		return nil, proto.Hash{}, err
	}
	return content.Seal()
}

func FuzzRecurrenceRuleMovesForward(f *testing.F) {
	for _, rule := range []string{
		"FREQ=WEEKLY;BYDAY=MO,FR;INTERVAL=2",
		"FREQ=MONTHLY;BYDAY=-1SU;BYSETPOS=1;COUNT=3",
		"FREQ=YEARLY;BYWEEKNO=53;BYYEARDAY=-1;WKST=SU",
		"FREQ=DAILY;BYMONTH=2;BYMONTHDAY=29;UNTIL=20400101",
	} {
		f.Add(rule, "2026-01-31")
	}
	f.Fuzz(func(t *testing.T, rule, start string) {
		body, err := json.Marshal(map[string]any{
			"rrule":    rule,
			"dtstart":  start,
			"timezone": "America/New_York",
			"template": map[string]string{"title": "t"},
		})
		var series proto.Series
		if err != nil || proto.Decode(body, &series) != nil {
			return
		}
		err = series.Validate()
		testkit.Refusal(t, err)
		if err != nil {
			return
		}
		first, _, _ := series.Next(time.Time{})
		if second, _, ok := series.Next(first); ok && !second.After(first) {
			t.Fatalf("%s follows %s", second, first)
		}
	})
}
