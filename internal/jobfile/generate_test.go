package jobfile

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/proto"
)

// oddWords is text that YAML could take for something else, or that needs care to be written at all.
var oddWords = []string{
	"no", "Yes", "on", "y", "true", "null", "~", "1e3", "12e03456", "1.10", "0755", "0x1F", "1_000", ".5", "-0", "+1",
	".inf", ".NaN", "03:00", "2026-01-01", "2026-01-01T00:00:00Z", "<<", "=", "---", "...", "%YAML 1.2", "items",
	"apiVersion", " ", "  ", "\t", "\n", "\n", "\n\n", "\r\n", "\r", "\n---\n", "\n  ", "\n\t", "\n#", "\x00", "\x1b",
	"\x7f", "\u0085", "\u00a0", "\u2028", "\u2029", "\u202e", "\ufeff", "\ufffe", "é", "e\u0301", "日本", "🚀",
	"#", " #", ": ", ":", "- ", "-", "? ", "*", "&a", "!", "!!str", "|", ">", "@", "`", "'", `"`, `\`, "{", "}",
	"[", "]", ",", "/", "..", "a", "A", "make test", "$HOME", strings.Repeat("long ", 30),
}

var oddNumbers = []string{
	"0", "-0", "1", "1.0", "1.10", "1e3", "1E+3", "-2.5e-7", "12e03456", "12345678901234567890123",
}

// fittingText has values for the fields that refuse most text, by the field's name.
var fittingText = map[string][]string{
	"cron":        {"* * * * *", "@hourly", "@every 90s", "0 3 * * 1#2", "? 3 * * *"},
	"timezone":    {"UTC", "Europe/Berlin"},
	"start":       {"03:00", "22:30"},
	"end":         {"04:00", "24:00"},
	"cursor_from": {"", "/no", "/a~1b"},
	"cursor_into": {"", "/1e3"},
	"target":      {"role=web", "no"},
	"recipient":   {"dana", proto.OwnerOrAuthor},
	"after":       {"a"},
}

// issueFields are the UIDs that a file keeps as they are. Any other UID has to go by name, and be in generator.uids.
var issueFields = []string{"issue_uid", "uid", "parent_uid"}

// generator changes definitions at random. It goes by their types, so a new field is varied without being listed.
type generator struct {
	*rand.Rand
	t *testing.T
	// uids has the records that a field may point to, by the field's name.
	uids map[string][]proto.UID
}

func pick[T any](g *generator, from []T) T { return from[g.IntN(len(from))] }

func (g *generator) text() string {
	var text strings.Builder
	for range pick(g, []int{1, 1, 1, 2, 3, 5, 8}) {
		text.WriteString(pick(g, oddWords))
	}
	return text.String()
}

func (g *generator) json(depth int) any {
	switch kind := g.IntN(6); {
	case depth == 0 && kind > 0, depth < 4 && kind == 1:
		object := map[string]any{}
		for range g.IntN(4) {
			object[g.text()] = g.json(depth + 1)
		}
		return object
	case depth < 4 && kind == 2:
		list := []any{}
		for range g.IntN(4) {
			list = append(list, g.json(depth+1))
		}
		return list
	case kind == 3:
		return jsontext.Value(pick(g, oddNumbers))
	case kind == 4:
		return pick(g, []any{true, false, nil})
	default:
		return g.text()
	}
}

func jsonName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name
}

func isLeaf(t reflect.Type) bool {
	return t == reflect.TypeFor[time.Time]() || t == reflect.TypeFor[jsontext.Value]() ||
		t.Kind() != reflect.Struct && t.Kind() != reflect.Pointer && t.Kind() != reflect.Slice
}

// fill gives an empty field a value.
func (g *generator) fill(v reflect.Value, field reflect.StructField) {
	name := jsonName(field)
	switch v.Interface().(type) {
	case time.Time:
		zone := time.FixedZone("", pick(g, []int{0, 3600}))
		v.Set(reflect.ValueOf(time.Date(2040, 1, 1+g.IntN(300), 0, 0, 0, pick(g, []int{0, 5e8}), zone)))
		return
	case jsontext.Value:
		v.SetBytes(must(proto.Encode(g.json(0))))
		return
	case proto.UID:
		if slices.Contains(issueFields, name) {
			v.Set(reflect.ValueOf(proto.UID{1, 2, 3}))
		} else if uids, known := g.uids[name]; !known {
			g.t.Fatalf("a file has to give %s by name, or it would not apply to another project", name)
		} else if len(uids) > 0 {
			v.Set(reflect.ValueOf(pick(g, uids)))
		}
		return
	}
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int, reflect.Int64:
		v.SetInt(pick(g, []int64{0, 1, 2, 60, 3600, -5}))
	case reflect.String:
		if enum := field.Tag.Get("enum"); enum != "" {
			v.SetString(pick(g, strings.Split(enum, ",")))
		} else if fitting := fittingText[name]; fitting != nil && g.IntN(4) > 0 {
			v.SetString(pick(g, fitting))
		} else {
			v.SetString(g.text())
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		g.fill(v.Elem(), field)
	case reflect.Slice:
		n := 1 + g.IntN(2)
		v.Set(reflect.MakeSlice(v.Type(), n, n))
		for i := range n {
			g.fill(v.Index(i), field)
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		value := reflect.New(v.Type().Elem()).Elem()
		g.fill(value, field)
		v.SetMapIndex(reflect.ValueOf(pick(g, oddWords)), value)
	case reflect.Struct:
		for i := range v.NumField() {
			if inner := v.Type().Field(i); !strings.Contains(inner.Tag.Get("json"), "omit") || g.IntN(4) == 0 {
				g.fill(v.Field(i), inner)
			}
		}
	default:
		g.t.Fatalf("the generator cannot make %s, a %s", name, v.Type())
	}
}

// place is a field of a definition, or an item in one.
type place struct {
	value reflect.Value
	field reflect.StructField
}

// appendWithin appends the places inside one, at any depth.
func appendWithin(all []place, p place) []place {
	switch v := reflect.Indirect(p.value); {
	case !v.IsValid() || isLeaf(v.Type()):
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			all = appendWithin(append(all, place{value, field}), place{value, field})
		}
	default:
		for _, item := range v.Seq2() {
			all = appendWithin(append(all, place{item, p.field}), place{item, p.field})
		}
	}
	return all
}

// vary makes many changes to a definition, and keeps those after which it is still valid.
func vary[D proto.Definition](g *generator, d *D) *D {
	var places []place
	for range 80 {
		places = appendWithin(places[:0], place{value: reflect.ValueOf(d)})
		changed := pick(g, places)
		before := reflect.ValueOf(changed.value.Interface())
		changed.value.SetZero()
		if g.IntN(5) > 0 {
			g.fill(changed.value, changed.field)
		}
		if (*d).Validate() != nil {
			changed.value.Set(before)
		}
	}
	return d
}

// coverage holds, for each field and each value of an enumeration, whether a definition has had it.
type coverage map[string]bool

func (c coverage) add(v reflect.Value, path string, field reflect.StructField) {
	switch t := v.Type(); {
	case field.Tag.Get("enum") != "":
		for value := range strings.SplitSeq(field.Tag.Get("enum"), ",") {
			name := fmt.Sprintf("%s = %s", path, value)
			c[name] = c[name] || v.String() == value
		}
	case isLeaf(t):
		c[path] = c[path] || !v.IsZero()
	case t.Kind() == reflect.Struct:
		for i := range t.NumField() {
			c.add(v.Field(i), path+"."+jsonName(t.Field(i)), t.Field(i))
		}
	case v.IsZero():
		c.add(reflect.Zero(t.Elem()), path, field)
	case t.Kind() == reflect.Pointer:
		c.add(v.Elem(), path, field)
	default:
		for i := range v.Len() {
			c.add(v.Index(i), path, field)
		}
	}
}

func (c coverage) missing() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c)), func(name string) bool { return c[name] })
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
