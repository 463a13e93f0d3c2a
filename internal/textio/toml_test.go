package textio

import (
	"errors"
	"strings"
	"testing"

	"github.com/katacron/katacron/proto"
)

type settings struct {
	Label string   `toml:"label"`
	Most  int      `toml:"most"`
	On    bool     `toml:"on"`
	Jobs  []string `toml:"jobs"`
	Mail  []struct {
		Port    int64             `toml:"port"`
		Headers map[string]string `toml:"headers"`
	} `toml:"mail"`
	Agents map[string]struct {
		Hours *struct{ Start string } `toml:"hours"`
	} `toml:"agents"`
}

func decode(text string) (s settings, err error) {
	file, err := ParseTOML("f", []byte(text))
	if err != nil {
		return s, err
	}
	err = file.Decode(&s, true)
	return s, err
}

func TestAMistakeInAConfigNamesLineKeyFoundAndWanted(t *testing.T) {
	for text, want := range map[string]string{
		"\nmost = \"4\"":       `f, line 2: most: must be a whole number, not the text "4"; remove the quotes`,
		"most = 'hunter2'":     "f, line 1: most: must be a whole number, not text",
		"most = 4.0":           "f, line 1: most: must be a whole number, not a number with a point or an exponent",
		"on = 'true'":          `f, line 1: on: must be true or false, not the text "true"; remove the quotes`,
		"on = 1":               "f, line 1: on: must be true or false, not a whole number",
		"label = 1234":         "f, line 1: label: must be text in quotes, not a whole number",
		"jobs = '*'":           "f, line 1: jobs: must be a list in square brackets, not text",
		"jobs = ['a', true]":   "f, line 1: jobs[1]: must be text in quotes, not true",
		"mail = 'a'":           "f, line 1: mail: must be a [[mail]] table, not text",
		"[[agents]]":           "f, line 1: agents: must be a table, not a list",
		"agents.a = 09:00:00":  "f, line 1: agents.a: must be a table, not a date or a time",
		"most = 1\r\nMost = 2": "f, line 2: Most: is the same setting as most on line 1; keep one",
		"[[mail]]\nlabel = 1":  "f, line 2: mail.label is not a setting",
		"label: a":             "f, line 1: malformed TOML: expected '=' after key",
		"most = 1\nmost = 2":   "f, line 2: most: malformed TOML: key most is already defined",
		"most = 1e999":         "f, line 1: most: malformed TOML: unable to parse float",

		"[agents.a]\nhours = {start = 09:00:00}": "f, line 2: agents.a.hours.start: " +
			"must be text in quotes, not a date or a time",
		"[[mail]]\nport = 1\n[[mail]]\n[mail.headers]\na = 1": "f, line 5: mail[1].headers.a: " +
			"must be text in quotes, not a whole number",
		"mail = [\n{port = 1},\n{port = []}]": "f, line 3: mail[1].port: must be a whole number, not a list",
	} {
		if _, err := decode(text); err == nil || proto.AsError(err).Message != want {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestASettingBelowATableIsToldWhereItBelongs(t *testing.T) {
	for text, want := range map[string]bool{"[[mail]]\nlabel = 'a'": true, "lable = 'a'": false} {
		_, err := decode(text)
		if hint := proto.AsError(err).Hint; strings.Contains(hint, "before the file's first table") != want {
			t.Errorf("%q: the hint is %q", text, hint)
		}
	}
}

func TestASettingInTheWrongNumberIsToldItsSpelling(t *testing.T) {
	for text, want := range map[string]string{"job = ['a']": "it is spelled jobs", "[[Mails]]": "it is spelled mail"} {
		if _, err := decode(text); proto.AsError(err).Hint != want {
			t.Errorf("%q: the hint is %q", text, proto.AsError(err).Hint)
		}
	}
}

func TestAConfigTakesKeysInAnyCaseAndOneTableForAList(t *testing.T) {
	s, err := decode("LABEL = 'a'\nagents.'A.b'.hours.start = '09:00'\n[mail]\nport = 25")
	if err != nil || s.Label != "a" || s.Agents["A.b"].Hours.Start != "09:00" || s.Mail[0].Port != 25 {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestALaterErrorGetsTheLineOfItsKey(t *testing.T) {
	file, err := ParseTOML("f", []byte("most = 1\n[agents.a]\n\nhours.start = 'x'"))
	if err != nil {
		t.Fatal(err)
	}
	for message, want := range map[string]string{
		"most: too few":                "f, line 1: ",
		"agents.a: needs a command":    "f, line 2: ",
		"agents.a: hours.start: wrong": "f, line 4: ",
		"label: is required":           "f: ",
	} {
		if got := file.Blame(errors.New(message)).Error(); !strings.HasSuffix(got, want+message) {
			t.Errorf("got %s, want it to start with %s", got, want)
		}
	}
}
