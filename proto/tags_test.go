package proto

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestTargetMatchesTags(t *testing.T) {
	tags := Tags{"name": "DB-1", "role": "db", "region": "us"}
	for target, want := range map[Target]bool{
		"":                      true,
		"role=db":               true,
		"role==db":              true,
		"Role = DB , name=db-1": true,
		"role=db,region!=eu":    true,
		"role=web|db":           true,
		"rack!=7":               true,
		"role!=web,role!=cache": true,
		"role=web":              false,
		"role=d":                false,
		"role=db,region!=us":    false,
		"role!=web|db":          false,
		"rack=7":                false,
	} {
		if err := target.Validate("target"); err != nil {
			t.Errorf("%q: %v", target, err)
		}
		if got := target.Matches(tags); got != want {
			t.Errorf("%q matches: %v, want %v", target, got, want)
		}
	}
}

func TestMalformedTargetSaysWhyAndMatchesNothing(t *testing.T) {
	for target, want := range map[Target]string{
		"db":                "must have the form KEY=VALUE",
		" ":                 "must have the form KEY=VALUE",
		"role=db,":          "must have the form KEY=VALUE",
		"name=a,b":          "| the values of one",
		"role=":             `the value ""`,
		"role!=":            `the value ""`,
		"role=db|":          `the value ""`,
		"=db":               `the key ""`,
		"role=db region=eu": "the value",
		"name=web-*":        "the value",
		"role=db,role=web":  "write role=a|b",
		"role=" + Target(strings.Repeat("x", 5000)): "4096",
	} {
		if err := target.Validate("--on"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", target, err, want)
		}
		if target.Matches(Tags{"role": "db"}) || target.Matches(nil) {
			t.Errorf("%.40q matches a machine", target)
		}
	}
}

func TestTagHistoryHoldsTheLatestChangesOnly(t *testing.T) {
	at := time.Unix(1000, 0)
	history := TagHistory(nil).With(Tags{"gone": "1", "same": "db"}, Tags{"same": "db", "new": "2"}, at)
	if want := (TagHistory{{at, "gone", "1"}, {at, "new", ""}}); !slices.Equal(history, want) {
		t.Errorf("got %v, want %v", history, want)
	}
	for i := range maxTagChanges {
		history = history.With(nil, Tags{"key" + strconv.Itoa(i): "x"}, at)
	}
	if len(history) != maxTagChanges || history[0].Key != "key0" || history.validate("history") != nil {
		t.Errorf("it holds %d changes, from that of %s on", len(history), history[0].Key)
	}
}

func TestTagsAsPeopleTypeThem(t *testing.T) {
	tags, err := ParseTags("--tag", []string{"Role = DB", "zone=eu-west-1a"})
	if err != nil || tags.String() != "role=DB,zone=eu-west-1a" {
		t.Errorf("got %v and %v", tags, err)
	}
	for want, items := range map[string][]string{
		"must have the form": {"db"},
		"set twice":          {"role=db", "ROLE=web"},
		"cannot be set":      {"name=db-1"},
		"the value":          {"role=db,region=eu"},
	} {
		if _, err := ParseTags("--tag", items); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", items, err, want)
		}
	}
}

// A tag that can be set must be one that a target can name.
func FuzzTagsAndTargets(f *testing.F) {
	for _, text := range []string{"role=db", "a!=b|c,d==e", "Zone = é", "=,|!"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if target := Target(text); target.Validate("target") != nil && target.Matches(nil) {
			t.Errorf("%q is invalid, and matches", text)
		}
		tags, err := ParseTags("tag", []string{text})
		if err != nil {
			return
		}
		is := Target(tags.String())
		isNot := Target(strings.Replace(string(is), "=", "!=", 1))
		if !is.Matches(tags) || isNot.Matches(tags) || is.Matches(nil) || !isNot.Matches(nil) {
			t.Errorf("%q and %q do not tell %v from no tags", is, isNot, tags)
		}
	})
}
