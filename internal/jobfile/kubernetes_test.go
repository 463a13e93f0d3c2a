package jobfile

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/robfig/cron/v3"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/katacron/katacron/proto"
)

func inputOf(t *testing.T, input string) string {
	t.Helper()
	got, err := proto.Canonical(read(t, "f.yaml", edit("", "input: "+input))[0].Job.Action.Function.Input)
	if err != nil {
		t.Fatal(err)
	}
	return string(got)
}

// The values are those that kubectl 1.34.3 prints with `kubectl label --local -o json`.
func TestAManifestReadsAsItDoesToKubectl(t *testing.T) {
	for input, want := range map[string]string{
		"{a: [12e03456, 12e03, 1.10, 1.0, -0.0, .5, +1]}": `{"a":["12e03456",12000,1.1,1,0,0.5,1]}`,
		"{a: [0755, 09, 0o17, 0x1F, 0b11, 1_000, 1:30]}":  `{"a":[493,9,15,31,3,1000,"1:30"]}`,
		"{a: [12345678901234567890123, 1e-7]}":            `{"a":[1.2345678901234568e+22,1e-7]}`,
		`{a: [yes, off, y, N, oN, "yes", ~, !!bool yes]}`: `{"a":[true,false,true,false,"oN","yes",null,true]}`,
		"{a: [2026-01-01, !!str 1, !!float 1]}":           `{"a":["2026-01-01","1",1]}`,
		"{n: 1, on: 2, 1.50: 3, 0x10: 4}":                 `{"1.5":3,"16":4,"false":1,"true":2}`,
		"{a: &a {x: 1, z: 1}, b: {x: 2, <<: *a}}":         `{"a":{"x":1,"z":1},"b":{"x":1,"z":1}}`,
		"{a: &a {x: 1, z: 1}, b: {<<: *a, x: 2}}":         `{"a":{"x":1,"z":1},"b":{"x":2,"z":1}}`,
	} {
		if got := inputOf(t, input); got != want {
			t.Errorf("%s: got %s, want %s", input, got, want)
		}
	}
}

func TestEveryWordInAManifestReadsAsInKubernetesLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := strings.Fields("0 1 7 9 400 e E x o b . _ - + : y n es N O on ff inf nan true null ~ 2026-01-01")
	for range 5000 {
		var word string
		for range 1 + random.IntN(4) {
			word += pieces[random.IntN(len(pieces))]
		}
		for _, form := range []string{"apiVersion: v\na: %s\n", "apiVersion: v\n%s: a\n"} {
			text := fmt.Appendf(nil, form, word)
			want, err := kubeyaml.YAMLToJSON(text)
			if err != nil {
				continue
			}
			want, _ = proto.Canonical([]byte(strings.Replace(string(want), `":-0,`, `":0,`, 1)))
			got, err := yamlToJSON("f", text)
			if err == nil {
				got, err = proto.Canonical(got)
			}
			if err != nil || string(got) != string(want) {
				t.Fatalf("%q: got %s, %v; want %s", text, got, err, want)
			}
		}
	}
}

func randomKubernetesSchedule(random *rand.Rand) string {
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	if random.IntN(10) == 0 {
		return pick("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually",
			"@every 90m", "@every 1.5h", "@every 2500ms", "@every 1ns", "@every 0", "@every -5m")
	}
	var fields []string
	for _, values := range []string{"0 5 +7 030 59", "0 1 2 3 23", "1 2 15 28 31", "1 feb 3 Oct 12", "0 MON 2 fri 6"} {
		value := func() string { return pick(strings.Fields(values)...) }
		var items []string
		for range 1 + random.IntN(3)/2 {
			span := pick("*", "*", "?", "*-3", value(), value(), value()+"-"+value())
			items = append(items, span+pick("", "", "", "", "/1", "/01", "/2", "/+3", "/7", "/40", "/90", "/100000"))
		}
		fields = append(fields, strings.Join(items, pick(",", ",", ",,")))
	}
	return strings.Join(fields, " ")
}

func TestAManifestIsDueWhenKubernetesSaysSo(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	zones := []string{"TZ=UTC ", "CRON_TZ=Europe/Berlin ", "TZ=America/New_York "}
	// The last two are shortly before the clocks change in Berlin.
	starts := []int64{1767225600, 1774738800, 1792882800}
	compared := 0
	for range 3000 {
		expr := zones[random.IntN(len(zones))] + randomKubernetesSchedule(random)
		at := time.Unix(starts[random.IntN(len(starts))], 0)
		theirs, err := cron.ParseStandard(expr)
		if err != nil || theirs.Next(at).IsZero() {
			continue
		}
		compared++
		trigger := read(t, "f.yaml", edit("@hourly", expr))[0].Job.Trigger
		ours, _ := trigger.Schedule(at)
		for range 12 {
			want := theirs.Next(at)
			if at, _ = ours.Next(at); !at.Equal(want) {
				t.Fatalf("%s, as %s: got %s, want %s", expr, trigger.Cron, at, want)
			}
		}
	}
	if compared < 1000 {
		t.Errorf("only %d expressions were valid", compared)
	}
}
