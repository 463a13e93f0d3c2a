package proto

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

// Tags describe a machine, so that jobs can be aimed at it. Keys are in lower case.
type Tags map[string]string

// Every machine has these tags, and nobody can set them.
const (
	TagName = "name"
	TagOS   = "os"
	TagArch = "arch"
)

const (
	// MaxTags bounds a machine's own tags, and those that its hub sets.
	MaxTags        = 64
	maxTagBytes    = 128
	maxTargetBytes = 4 << 10
)

// ParseTags reads items of the form KEY=VALUE. Its errors call them field.
func ParseTags(field string, items []string) (Tags, error) {
	tags := Tags{}
	for _, item := range items {
		key, value, ok := strings.Cut(item, "=")
		if !ok {
			return nil, invalid(field, "%s must have the form KEY=VALUE", quote(item))
		}
		key = TagKey(key)
		if _, twice := tags[key]; twice {
			return nil, invalid(field, "%s is set twice, and a tag has one value", quote(key))
		}
		tags[key] = strings.TrimSpace(value)
	}
	return tags, tags.Validate(field)
}

// TagKey returns a key as it is stored, given how someone has typed it.
func TagKey(typed string) string { return strings.ToLower(strings.TrimSpace(typed)) }

// Validate checks tags that someone sets, calling them field.
func (t Tags) Validate(field string) error {
	if len(t) > MaxTags {
		return invalid(field, "must hold at most %d tags, not %d", MaxTags, len(t))
	}
	for _, key := range slices.Sorted(maps.Keys(t)) {
		if err := cmp.Or(checkSettableKey(field, key), checkTagValue(field, key, t[key])); err != nil {
			return err
		}
	}
	return nil
}

func checkTagKey(field, key string) error {
	if key == "" || len(key) > maxTagBytes || !asciiWord(key, "-_./") || key != strings.ToLower(key) {
		return invalid(field, "the key %s must be 1 to %d lower-case ASCII letters, digits, -, _, . or /",
			quote(key), maxTagBytes)
	}
	return nil
}

func checkSettableKey(field, key string) error {
	if key == TagName || key == TagOS || key == TagArch {
		return invalid(field, "every machine has the tag %s, which cannot be set or removed", key)
	}
	return checkTagKey(field, key)
}

func checkTagValue(field, key, value string) error {
	if value == "" || len(value) > maxNameBytes || !word(value, "-_./:@+") {
		return invalid(field, "the value %s of %s must be 1 to %d bytes of letters, digits, -, _, ., /, :, @ or +",
			quote(value), key, maxNameBytes)
	}
	return nil
}

// String returns the tags as KEY=VALUE, in order, with commas between them.
func (t Tags) String() string {
	items := make([]string, 0, len(t))
	for _, key := range slices.Sorted(maps.Keys(t)) {
		items = append(items, key+"="+t[key])
	}
	return strings.Join(items, ",")
}

// TagChange says that one of a machine's tags was added, changed or removed.
type TagChange struct {
	At  time.Time `json:"at"`
	Key string    `json:"key"`
	// Before is its value until then, if it had one.
	Before string `json:"before,omitzero"`
}

// TagHistory holds the latest changes to a machine's tags, oldest first.
type TagHistory []TagChange

// This is enough for one change that replaces every tag.
const maxTagChanges = 2 * MaxTags

// With returns the history as it is after the tags have changed at the given time.
func (h TagHistory) With(before, after Tags, at time.Time) TagHistory {
	h = slices.Clone(h)
	keys := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		if before[key] != after[key] {
			h = append(h, TagChange{At: at, Key: key, Before: before[key]})
		}
	}
	return h[max(len(h)-maxTagChanges, 0):]
}

func (h TagHistory) validate(field string) error {
	err := checkRange(field, int64(len(h)), 0, maxTagChanges)
	for _, c := range h {
		err = cmp.Or(err, checkSettableKey(field, c.Key), checkBytes(field, c.Before, maxNameBytes))
		err = cmp.Or(err, checkInstant(field, c.At))
	}
	return err
}

// Target selects machines by their tags, as in "role=db,region!=eu". A machine matches if every condition holds.
// A value may list alternatives, as in "role=db|cache". Letter case does not matter. The empty target matches all.
type Target string

type tagCondition struct {
	key     string
	negated bool
	values  []string
}

func (t Target) parse(field string) (conditions []tagCondition, err error) {
	if t == "" {
		return nil, nil
	}
	if err := checkBytes(field, string(t), maxTargetBytes); err != nil {
		return nil, err
	}
	for text := range strings.SplitSeq(string(t), ",") {
		c, err := parseTagCondition(field, text)
		if err != nil {
			return nil, err
		}
		isRival := func(other tagCondition) bool { return other.key == c.key && !other.negated && !c.negated }
		if slices.ContainsFunc(conditions, isRival) {
			return nil, invalid(field, "%s has one value, and every condition must hold; "+
				"for either of two values, write %[1]s=a|b", c.key)
		}
		conditions = append(conditions, c)
	}
	return conditions, nil
}

func parseTagCondition(field, text string) (c tagCondition, err error) {
	key, values, ok := strings.Cut(text, "=")
	if !ok {
		return c, invalid(field, "%s must have the form KEY=VALUE or KEY!=VALUE, such as role=db or name=web-1; "+
			"commas separate conditions, and | the values of one", quote(text))
	}
	key, c.negated = strings.CutSuffix(key, "!")
	if !c.negated {
		values = strings.TrimPrefix(values, "=")
	}
	c.key = TagKey(key)
	err = checkTagKey(field, c.key)
	for value := range strings.SplitSeq(values, "|") {
		value = strings.TrimSpace(value)
		c.values = append(c.values, value)
		err = cmp.Or(err, checkTagValue(field, c.key, value))
	}
	return c, err
}

// Validate checks the target, calling it field.
func (t Target) Validate(field string) error {
	_, err := t.parse(field)
	return err
}

// Keys returns the keys that the target's conditions name, in order and once each.
func (t Target) Keys() []string {
	conditions, _ := t.parse("target") // an invalid target has none
	keys := make([]string, len(conditions))
	for i, c := range conditions {
		keys[i] = c.key
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// Matcher returns a function that reports whether a machine with the given tags matches. A machine that lacks a
// key meets KEY!=VALUE. An invalid target matches nothing.
func (t Target) Matcher() func(Tags) bool {
	conditions, err := t.parse("target")
	return func(tags Tags) bool {
		for _, c := range conditions {
			isTags := func(value string) bool { return strings.EqualFold(value, tags[c.key]) }
			if slices.ContainsFunc(c.values, isTags) == c.negated {
				return false
			}
		}
		return err == nil
	}
}

// Matches reports whether a machine with the given tags matches.
func (t Target) Matches(tags Tags) bool { return t.Matcher()(tags) }
