package textio

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// Decode stores the values in a struct or a map. If strict, it refuses a key that has no field.
// It checks the values first, because the decoder's own errors speak of Go's types.
func (t *TOML) Decode(into any, strict bool) error {
	if err := t.check("", t.Values, reflect.TypeOf(into), strict); err != nil {
		return err
	}
	text, err := toml.Marshal(t.Values)
	if err != nil || toml.Unmarshal(text, into) != nil {
		return t.Errorf("", "has a value that is out of range")
	}
	return nil
}

// Keys returns the keys at the top of the file, in its order.
func (t *TOML) Keys() []string { return t.namesInOrder("", t.Values) }

func (t *TOML) namesInOrder(key string, table map[string]any) []string {
	return slices.SortedFunc(maps.Keys(table), func(a, b string) int {
		return cmp.Or(t.offsets[joinKey(key, a)]-t.offsets[joinKey(key, b)], strings.Compare(a, b))
	})
}

var wanted = map[reflect.Kind]string{
	reflect.String: "text in quotes",
	reflect.Bool:   "true or false",
	reflect.Int:    "a whole number",
	reflect.Int64:  "a whole number",
	reflect.Slice:  "a list in square brackets",
	reflect.Map:    "a table",
	reflect.Struct: "a table",
}

func (t *TOML) check(key string, value any, want reflect.Type, strict bool) error {
	for want.Kind() == reflect.Pointer {
		want = want.Elem()
	}
	table, isTable := value.(map[string]any)
	list, isList := value.([]any)
	listsTables := want.Kind() == reflect.Slice && want.Elem().Kind() == reflect.Struct
	switch kind := want.Kind(); {
	case kind == reflect.Interface:
		return nil
	case isTable && (kind == reflect.Map || kind == reflect.Struct):
		return t.checkTable(key, table, want, strict)
	case isTable && listsTables: // [mail] for [[mail]]
		return t.checkTable(key, table, want.Elem(), strict)
	case listsTables && !isList:
		return t.Mismatch(key, "a [["+key+"]] table", value)
	case isList && kind == reflect.Slice:
		for i, item := range list {
			if err := t.check(itemKey(key, i), item, want.Elem(), strict); err != nil {
				return err
			}
		}
		return nil
	case kind != reflect.Struct && wanted[kind] == wanted[reflect.TypeOf(value).Kind()]:
		return nil
	default:
		return t.Mismatch(key, wanted[kind], value)
	}
}

var itemNumber = regexp.MustCompile(`\[\d+\]`)

func (t *TOML) checkTable(key string, table map[string]any, want reflect.Type, strict bool) error {
	seen := map[string]string{}
	for _, name := range t.namesInOrder(key, table) {
		inner := joinKey(key, name)
		if want.Kind() == reflect.Map {
			if err := t.check(inner, table[name], want.Elem(), strict); err != nil {
				return err
			}
			continue
		}
		fields, folded := fieldsOf(want), strings.ToLower(name)
		var err error
		switch {
		case fields[folded] == nil && strict:
			err = t.Errorf(inner, "%.200s is not a setting", itemNumber.ReplaceAllString(inner, "")).
				WithHint("%s", unknownSettingHint(key, folded, fields))
		case fields[folded] == nil:
		case seen[folded] != "":
			err = t.Repeated(inner, seen[folded])
		default:
			err = t.check(inner, table[name], fields[folded], strict)
		}
		if err != nil {
			return err
		}
		seen[folded] = inner
	}
	return nil
}

func unknownSettingHint(table, name string, fields map[string]reflect.Type) string {
	for _, meant := range []string{name + "s", strings.TrimSuffix(name, "s")} {
		if fields[meant] != nil {
			return "it is spelled " + meant
		}
	}
	hint := "the settings here are " + strings.Join(slices.Sorted(maps.Keys(fields)), ", ")
	if table != "" {
		hint += "; a setting that belongs to no table must come before the file's first table"
	}
	return hint
}

// fieldsOf returns a struct's fields by their keys in lower case, since the decoder takes a key in any case.
func fieldsOf(table reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for field := range table.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("toml"), ","); field.IsExported() && name != "-" {
			fields[strings.ToLower(cmp.Or(name, field.Name))] = field.Type
		}
	}
	return fields
}

// Repeated returns the error for two spellings of one setting.
func (t *TOML) Repeated(key, first string) error {
	return t.Errorf(key, "%.200s: is the same setting as %.200s on line %d; keep one", key, first, t.Line(first))
}

var quotedWord = regexp.MustCompile(`^([-+]?\d[\d_]{0,18}|true|false)$`)

// Mismatch returns the error for a value of the wrong kind. It shows the value only if it can hardly be a secret.
func (t *TOML) Mismatch(key, want string, value any) error {
	found, advice := "a date or a time", ""
	switch v := value.(type) {
	case string:
		found = "text"
		isBool := v == "true" || v == "false"
		fits := isBool && want == wanted[reflect.Bool] || !isBool && want == wanted[reflect.Int]
		if fits && quotedWord.MatchString(v) {
			found, advice = fmt.Sprintf("the text %q", v), "; remove the quotes"
		}
	case int64:
		found = "a whole number"
	case float64:
		found = "a number with a point or an exponent"
	case bool:
		found = fmt.Sprint(v)
	case []any:
		found = "a list"
	case map[string]any:
		found = "a table"
	}
	return t.Errorf(key, "%.200s: must be %s, not %s%s", key, want, found, advice)
}
