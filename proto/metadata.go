package proto

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"
)

// Metadata is an issue's keyed values. Some keys have a meaning and a shape;
// the rest are the caller's own.
type Metadata map[string]jsontext.Value

// The metadata keys of planning.
const (
	KeyScheduledOn = "scheduled_on"
	KeyDeadlineOn  = "deadline_on"
	KeyTimezone    = "timezone"
	KeySomeday     = "someday"
)

const systemKeyPrefix = "cron."

// Text returns the string at key, or "" if there is none.
func (m Metadata) Text(key string) string {
	text, err := jsontext.AppendUnquote(nil, m[key])
	if err != nil {
		return ""
	}
	return string(text)
}

// CheckOrdinary refuses the keys that only native delivery may write, and a zone that this machine lacks.
func (m Metadata) CheckOrdinary(field string) error {
	return cmp.Or(m.validate(field, metadataOfCaller), m.checkZoneKnown(field))
}

// CheckPatch is CheckOrdinary for edits, where null deletes a key.
func (m Metadata) CheckPatch(field string) error {
	return cmp.Or(required(field, m != nil), m.validate(field, metadataOfPatch), m.checkZoneKnown(field))
}

func (m Metadata) checkZoneKnown(field string) error {
	return checkZoneKnown(field+"."+KeyTimezone, m.Text(KeyTimezone))
}

type metadataUse int

const (
	metadataOfCaller   metadataUse = iota // initial values from a request or a template
	metadataOfCreation                    // the same, and a child's provenance
	metadataOfPatch                       // edits, where null deletes
)

func (m Metadata) validate(field string, use metadataUse) error {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if key == "" || len(key) > maxMetadataKeyBytes || strings.ContainsFunc(key, unicode.IsControl) {
			return invalid(field,
				"the key %s must be 1 to %d bytes without control characters", quote(key), maxMetadataKeyBytes)
		}
		if err := checkMetadata(field+"."+key, key, m[key], use); err != nil {
			return err
		}
	}
	return nil
}

func checkMetadata(field, key string, value jsontext.Value, use metadataUse) error {
	switch {
	case key == OccurrenceKey && use == metadataOfCreation:
		var occurrence Occurrence
		return cmp.Or(decodeAt(field, value, &occurrence), occurrence.validate())
	case strings.HasPrefix(key, systemKeyPrefix):
		return invalid(field,
			"keys that start with %s belong to native delivery and cannot be written or deleted", systemKeyPrefix)
	case absent(value):
		return refused(field, use != metadataOfPatch, "to be null here")
	case len(value) > maxMetadataValueBytes:
		return invalid(field, "is %d bytes; the limit is %d", len(value), maxMetadataValueBytes)
	case key == KeyScheduledOn, key == KeyDeadlineOn:
		var date string
		return cmp.Or(decodeAt(field, value, &date), checkDate(field, date))
	case key == KeyTimezone:
		var zone string
		return cmp.Or(decodeAt(field, value, &zone), checkNotBlank(field, zone), checkZoneName(field, zone))
	case key == KeySomeday:
		return decodeAt(field, value, new(bool))
	case strings.HasPrefix(key, slotPrefix):
		return checkSlot(field, key, value)
	default:
		return checkOpaque(field, value, nil)
	}
}

func decodeAt(field string, value jsontext.Value, v any) error {
	if err := Decode(value, v); err != nil {
		return invalid(field, "%s", strings.TrimPrefix(err.Error(), "document: "))
	}
	return nil
}
