package backup

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/katacron/katacron/backup/place"
	"github.com/katacron/katacron/proto"
)

// Stored is a scheduled backup in a place, as its name describes it.
type Stored struct {
	Name     string    `json:"name"`
	Instance proto.UID `json:"instance_uid"`
	// MadeAt is by the clock of the daemon that made it.
	MadeAt    time.Time `json:"made_at"`
	Encrypted bool      `json:"encrypted"`
	Bytes     int64     `json:"bytes"`
}

const storedTime = "20060102T150405Z"

var storedPattern = regexp.MustCompile(`^kata-([0-9A-Z]{26})-(\d{8}T\d{6}Z)\.jsonl\.zst(\.age)?$`)

// FileName names a file that a daemon keeps in the place of its backups. The name has the instance in it, so that a
// daemon on an empty disk does not overwrite or rotate away the files that it should have been restored from.
func FileName(instance proto.UID, ending string) string {
	return "kata-" + instance.String() + "-" + ending
}

func storedName(instance proto.UID, madeAt time.Time, encrypted bool) string {
	name := FileName(instance, madeAt.Format(storedTime)+".jsonl.zst")
	if encrypted {
		name += extensionAge
	}
	return name
}

func parseStoredName(name string) (Stored, bool) {
	match := storedPattern.FindStringSubmatch(name)
	if match == nil {
		return Stored{}, false
	}
	instance, instanceErr := proto.ParseUID(match[1])
	madeAt, timeErr := time.Parse(storedTime, match[2])
	stored := Stored{Name: name, Instance: instance, MadeAt: madeAt, Encrypted: match[3] != ""}
	return stored, instanceErr == nil && timeErr == nil
}

// List returns the scheduled backups in a place, of every instance, newest first. It ignores all other files.
func List(ctx context.Context, in place.Place) ([]Stored, error) {
	files, err := in.List(ctx)
	if err != nil {
		return nil, err
	}
	var all []Stored
	for _, file := range files {
		if stored, ok := parseStoredName(file.Name); ok {
			stored.Bytes = file.Bytes
			all = append(all, stored)
		}
	}
	slices.SortFunc(all, func(a, b Stored) int {
		return cmp.Or(b.MadeAt.Compare(a.MadeAt), cmp.Compare(a.Name, b.Name))
	})
	return all, nil
}

// OfInstance returns the backups that one instance made.
func OfInstance(all []Stored, instance proto.UID) []Stored {
	return slices.DeleteFunc(slices.Clone(all), func(s Stored) bool { return s.Instance != instance })
}
