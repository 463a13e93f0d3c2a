package schedule

import (
	"fmt"
	"math"
	"regexp"
	"time"
	_ "time/tzdata" // a host may have no zone files
)

const (
	hour = 3600
	day  = 24 * hour
	// Every zone's calendar has reached 2100 by this instant.
	calendarEnd = 4102444800 + day
	// A jump this long is a change of zone, not daylight saving.
	longJump = 3 * hour
)

var (
	zones cache[*time.Location]
	// Every part of an IANA name starts with a capital. That keeps out what only
	// some hosts have, such as localtime and posix/..., and all paths.
	zoneName = regexp.MustCompile(`^[A-Z][A-Za-z0-9_+-]{0,30}(/[A-Z][A-Za-z0-9_+-]{0,30}){0,2}$`)
)

// Zone returns the zone with the given IANA name. The empty name is UTC. "Local"
// and paths are refused, since they mean different things on different hosts.
func Zone(name string) (*time.Location, error) {
	if name == "" {
		return time.UTC, nil
	}
	return zones.get(name, func(name string) (*time.Location, error) {
		if err := CheckZoneName(name); err != nil {
			return nil, err
		}
		zone, err := time.LoadLocation(name)
		if err != nil {
			return nil, fmt.Errorf("%w, or else this machine's tzdata lacks it", errNotAZone(name))
		}
		return zone, nil
	})
}

// CheckZoneName refuses what cannot be the name of a zone. Unlike Zone, it gives the same answer on every
// machine, whichever zones that has.
func CheckZoneName(name string) error {
	if name != "" && (!zoneName.MatchString(name) || name == "Local") {
		return errNotAZone(name)
	}
	return nil
}

func errNotAZone(name string) error {
	return fmt.Errorf("%s is not an IANA time zone, such as America/New_York or UTC (letter case matters)", quote(name))
}

// period returns the zone's offset at an instant, and a later instant before
// which it does not change. It uses only the end that ZoneBounds gives, since the start
// cannot be trusted. On the last day of a leap year the end can be wrong too.
func period(zone *time.Location, at int64) (offset, end int64) {
	t := time.Unix(at, 0).In(zone)
	_, seconds := t.Zone()
	_, bound := t.ZoneBounds()
	switch {
	case bound.IsZero():
		return int64(seconds), math.MaxInt64
	case bound.Unix() <= at:
		return int64(seconds), at + hour
	default:
		return int64(seconds), bound.Unix()
	}
}

// nextInZone walks the zone's periods, in each of which readings and instants
// differ by one offset. It starts early enough to see a jump just behind.
func (s *Schedule) nextInZone(after int64) (int64, bool) {
	if after >= calendarEnd {
		return 0, false
	}
	from := max(after+1, -day)
	earliest := from
	// No reading matches in [searched, reading). A rare date is many periods
	// away, and this saves searching for it in each.
	searched, reading := int64(math.MaxInt64), int64(0)
	for at := from - longJump; ; {
		offset, end := period(s.zone, at)
		if start := earliest + offset; start < searched || start > reading {
			var ok bool
			if reading, ok = s.calendar.atOrAfter(start); !ok {
				return 0, false
			}
			searched = start
		}
		if reading-offset < end {
			return reading - offset, true
		}
		earliest = max(earliest, end)
		at = end
		nextOffset, _ := period(s.zone, end)
		switch jump := nextOffset - offset; {
		case !s.once || max(jump, -jump) >= longJump: // the wall clock decides
		case jump < 0: // the readings that repeat have already occurred once
			earliest = max(earliest, end-jump)
		case end >= from && reading < end+nextOffset: // the jump skipped a match
			return end, true
		}
	}
}

// Instant returns when the zone's clocks show civil, a wall-clock reading
// carried in UTC. A repeated reading means its first instant, and a skipped one
// the end of the gap. The result is a whole second in UTC. A nil zone is UTC.
func Instant(civil time.Time, zone *time.Location) time.Time {
	reading := unix(civil)
	if zone == nil {
		return utc(reading)
	}
	for at := reading - 2*day; ; {
		offset, end := period(zone, at)
		if reading-offset < end {
			return utc(max(reading-offset, at))
		}
		at = end
	}
}
