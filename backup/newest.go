package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/backup/place"
	"github.com/katacron/katacron/proto"
)

// Choice says which backup was taken from a place.
type Choice struct {
	Taken      string       `json:"taken,omitzero"`
	PassedOver []PassedOver `json:"passed_over,omitempty"`
}

// PassedOver is a backup that was not taken, although its name is newer.
type PassedOver struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// Search looks for the newest backup in a place that verifies.
type Search struct {
	Place place.Place
	// Instance must be set if the place has the backups of several.
	Instance   proto.UID
	Identities []Identity
	Now        time.Time

	choice Choice
}

// UseNewest calls use with the name of each listed backup, newest first, until it succeeds. It goes on to an
// older one only if the file itself is damaged. Any other failure ends the search, because it says nothing
// against the newer backup, and taking an older one would lose what came between them.
func (s *Search) UseNewest(ctx context.Context, listed []Stored, use func(name string) error) (Choice, error) {
	candidates, err := s.ofOneInstance(listed)
	if err != nil {
		return Choice{}, err
	}
	if candidates, err = s.correctForClock(ctx, candidates); err != nil {
		return Choice{}, err
	}
	for _, stored := range candidates {
		useErr := use(stored.Name)
		if useErr == nil {
			s.choice.Taken = s.Place.Path(stored.Name)
			return s.choice, nil
		}
		if proto.AsError(useErr).Code != proto.CodeValidation {
			return Choice{}, s.stoppedAt(stored, useErr)
		}
		// A refusal may also be of a sound file, as when it is from a newer version.
		checked, err := Check(ctx, s.Place, stored.Name, s.Identities)
		if checked.Damage == "" {
			return Choice{}, s.stoppedAt(stored, cmp.Or(err, useErr))
		}
		s.passOver(stored, checked.Damage)
	}
	return Choice{}, proto.Errorf(proto.CodeValidation, "no backup in %s verifies%s", s.Place, s.describePassedOver())
}

func (s *Search) ofOneInstance(listed []Stored) ([]Stored, error) {
	if len(listed) == 0 {
		return nil, proto.Errorf(proto.CodeNotFound, "there is no scheduled backup in %s", s.Place).
			WithHint("they are named kata-<instance>-<time>.jsonl.zst; give any other file by its own name")
	}
	chosen := OfInstance(listed, cmp.Or(s.Instance, listed[0].Instance))
	switch {
	case len(chosen) == 0:
		return nil, proto.Errorf(proto.CodeNotFound, "%s has no backup of instance %s, only of:%s",
			s.Place, s.Instance, describeInstances(listed))
	case s.Instance.IsZero() && len(chosen) < len(listed):
		return nil, proto.Errorf(proto.CodeConflict, "%s has the backups of several daemons:%s",
			s.Place, describeInstances(listed)).
			WithHint("choose with --instance ULID; `kata verify --input` with it shows that daemon's projects")
	default:
		return chosen, nil
	}
}

func describeInstances(listed []Stored) string {
	var lines strings.Builder
	described := map[proto.UID]bool{}
	for _, stored := range listed {
		if !described[stored.Instance] {
			described[stored.Instance] = true
			fmt.Fprintf(&lines, "\n  %s, whose newest is from %s", stored.Instance, stored.MadeAt.Format(time.RFC3339))
		}
	}
	return lines.String()
}

// correctForClock orders the backups that are dated in the future by what they hold. Either their daemon's clock
// was ahead, and they may be old, or this machine's is behind, and they are the newest. Names cannot tell which.
func (s *Search) correctForClock(ctx context.Context, newestFirst []Stored) ([]Stored, error) {
	firstPast := slices.IndexFunc(newestFirst, func(stored Stored) bool { return !stored.MadeAt.After(s.Now) })
	if firstPast <= 0 {
		return newestFirst, nil
	}
	future, past := newestFirst[:firstPast], newestFirst[firstPast:]
	lastPastEventID := int64(-1)
	for _, stored := range past {
		checked, err := Check(ctx, s.Place, stored.Name, s.Identities)
		if err != nil {
			return nil, s.stoppedAt(stored, err)
		}
		if checked.Damage == "" {
			lastPastEventID = checked.LastEventID
			break
		}
	}
	var ahead []Stored
	lastEventIDs := map[string]int64{}
	for _, stored := range future {
		switch checked, err := Check(ctx, s.Place, stored.Name, s.Identities); {
		case err != nil:
			return nil, s.stoppedAt(stored, err)
		case checked.Damage != "":
			s.passOver(stored, checked.Damage)
		case checked.LastEventID <= lastPastEventID:
			s.passOver(stored, "it is dated in the future, and holds no later event than a backup from the past")
		default:
			ahead = append(ahead, stored)
			lastEventIDs[stored.Name] = checked.LastEventID
		}
	}
	slices.SortStableFunc(ahead, func(a, b Stored) int {
		return cmp.Compare(lastEventIDs[b.Name], lastEventIDs[a.Name])
	})
	return append(ahead, past...), nil
}

func (s *Search) passOver(stored Stored, reason string) {
	s.choice.PassedOver = append(s.choice.PassedOver, PassedOver{Path: s.Place.Path(stored.Name), Reason: reason})
}

func (s *Search) describePassedOver() string {
	var lines strings.Builder
	for _, passed := range s.choice.PassedOver {
		fmt.Fprintf(&lines, "\n  passed over %s: %s", passed.Path, passed.Reason)
	}
	return lines.String()
}

// stoppedAt adds to a failure which backup it came with.
func (s *Search) stoppedAt(stored Stored, err error) error {
	where := "\n  while reading " + s.Place.Path(stored.Name) + s.describePassedOver()
	refusal, ok := errors.AsType[*proto.Error](err)
	if !ok {
		return fmt.Errorf("%w%s", err, where)
	}
	extended := *refusal
	extended.Message += where
	return &extended
}
