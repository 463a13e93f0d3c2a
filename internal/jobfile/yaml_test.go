package jobfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/katacron/katacron/proto"
)

func TestYAMLKeepsWhatWasTyped(t *testing.T) {
	for text, want := range map[string]string{
		"[1.10, 1e3, -0, 12345678901234567890123, 1e999]": `[1.10,1e3,-0,12345678901234567890123,1e999]`,
		"[0x1F, 0o17, 1_000, +1, .5]":                     `[31,15,1000,1,0.5]`,
		`["1", '2', !!str 3, "007"]`:                      `["1","2","3","007"]`,
		"[2026-01-01T00:00:00Z, 2026-01-01, 09:30]":       `["2026-01-01T00:00:00Z","2026-01-01","09:30"]`,
		"[true, False, yes, off, ~, null]":                `[true,false,"yes","off",null,null]`,
		"a: |\r\n  one\r\n  two\r\nb:\r\n1: x":            `{"1":"x","a":"one\ntwo\n","b":null}`,
		"a: &a {x: 1, y: 1}\nb: {y: 2, <<: *a}\nc: *a":    `{"a":{"x":1,"y":1},"b":{"x":1,"y":2},"c":{"x":1,"y":1}}`,
		"- &a [1,\n  2]\n- *a\n- *a\n- [*a]":              `[[1,2],[1,2],[1,2],[[1,2]]]`,
		"a: \"x\n%YAML 1.2\n y\"":                         `{"a":"x %YAML 1.2 y"}`,
		"[{apiVersion: a, b: &b no}, {b: *b, c: {apiVersion: no}}]": `[{"apiVersion":"a","b":false},` +
			`{"b":"no","c":{"apiVersion":"no"}}]`,
		"<<: [{x: 1}, {x: 2, y: 2}]": `{"x":1,"y":2}`,
	} {
		got, err := yamlToJSON("f", []byte(text))
		if err == nil {
			got, err = proto.Canonical(got)
		}
		if err != nil || string(got) != want {
			t.Errorf("%q: got %s, %v; want %s", text, got, err, want)
		}
	}
}

func TestYAMLWithoutOneJSONReadingIsRefused(t *testing.T) {
	// tower has twenty levels, each of which uses the one below four times.
	tower := func(form string) string {
		text := "l0: &l0 {}\n"
		for i := 1; i <= 20; i++ {
			text += fmt.Sprintf("l%d: &l%[1]d "+form+"\n", i, strings.Repeat(fmt.Sprintf("*l%d,", i-1), 4))
		}
		return text
	}
	for text, want := range map[string]string{
		"a: 1\nb: 2\n'a': 3":   `line 3: duplicate key "a", which line 1 has too`,
		"a:\n  b: 0755":        "line 2: 0755 is octal",
		"a: 09":                "09 is octal",
		"a: .inf":              "is not allowed",
		"a: !!int x":           "is not allowed",
		"a: !!binary aGk=":     "is not allowed",
		"a: !Ref {b: c}":       "is not allowed",
		"a: {{ value }}":       "a key must be text",
		"<<: 1":                "<< takes a mapping",
		"a: &a [*a]":           "an alias holds itself",
		"a: &a {<<: *a}":       "an alias holds itself",
		tower("[%[2]s]"):       "aliases expand to more than",
		tower("{<<: [%[2]s]}"): "aliases expand to more than",
		strings.Repeat("[", 200) + strings.Repeat("]", 200): "nests deeper than 100",
	} {
		_, err := yamlToJSON("f", []byte(text))
		wantRefusal(t, err, want)
	}
}
