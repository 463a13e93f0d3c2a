package crontab

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/katacron/katacron/cron/schedule"
)

// All three crons know these words, in lower case only, and mean by them what our scheduler does.
var atWords = []string{"@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually"}

var randomItem = regexp.MustCompile(`^([[:alnum:]]*)~([[:alnum:]]*)$`)

// lineSchedule says when cron fires a line.
type lineSchedule struct {
	expression   string
	delayMinutes int
	// pinned holds the fields that a wrapped line must have in place of its own, if it must.
	pinned []string
	notes  []string
}

// readSchedule reads an @-word or five fields. The seed tells the line from others with the same fields.
func (r *reader) readSchedule(words []string, seed string) (lineSchedule, error) {
	if strings.HasPrefix(words[0], "@") {
		return lineSchedule{expression: words[0]}, r.checkAtWord(words[0])
	}
	var s lineSchedule
	if r.Dialect == Cronie {
		var err error
		if words, err = s.settleRandom(words, r.Machine.Name+seed); err != nil {
			return s, r.Dialect.refuses("%v", err)
		}
	}
	var selected [len(timeFields)]selection
	var quirks []string
	for i, word := range words {
		var err error
		if selected[i], err = r.readField(&timeFields[i], word); err != nil {
			return s, r.Dialect.refuses("%s %s: %v", timeFields[i].name, clip(word), err)
		}
		if quirk := selected[i].quirk; quirk != "" {
			quirks = append(quirks, fmt.Sprintf("; in the %s %s, %s", timeFields[i].name, clip(word), quirk))
		}
	}
	s.expression = r.scheduler.expression(words, selected)
	if _, err := schedule.Parse(s.expression, schedule.Options{}); err != nil {
		return s, fmt.Errorf("%s never runs it%s", r.Dialect.Title(),
			cmp.Or(strings.Join(quirks, ""), "; no date fits its schedule"))
	}
	if s.expression != strings.Join(words, " ") {
		s.notes = append(s.notes, fmt.Sprintf("its job has the schedule %q, which is when %s runs it%s",
			s.expression, r.Dialect.Title(), strings.Join(quirks, "")))
	}
	return s, nil
}

func (r *reader) readField(f *timeField, text string) (selection, error) {
	if r.Dialect == Busybox {
		return f.readBusybox(text)
	}
	return f.readVixie(text, r.Dialect)
}

func (r *reader) checkAtWord(word string) error {
	switch lower := strings.ToLower(word); {
	case slices.Contains(atWords, word):
		return nil
	case lower == "@reboot":
		return errors.New("@reboot is not a time; keep it in the crontab, or make it a systemd service")
	case lower == "@every":
		return errors.New("cron has no @every; use `kata cron job add --every`")
	case slices.Contains(atWords, lower):
		return r.Dialect.refuses("%s must be in lower case", word)
	default:
		return r.Dialect.refuses("%s is none of %s", clip(word), strings.Join(atWords, ", "))
	}
}

// settleRandom returns the fields with a value in place of each range such as 0~30, from which cronie picks
// anew whenever it loads the crontab. A random minute becomes the range's start and a delay, so that a monitor
// accepts any pick. Elsewhere no delay can say the same, so the seed picks, and a wrapped line is held to that.
func (s *lineSchedule) settleRandom(words []string, seed string) ([]string, error) {
	settled, pinned := slices.Clone(words), slices.Clone(words)
	for i, word := range words {
		f := &timeFields[i]
		items := strings.Split(word, ",")
		isDelay := i == minuteField && len(items) == 1
		for j, item := range items {
			ends := randomItem.FindStringSubmatch(item)
			if ends == nil {
				continue
			}
			first, firstErr := f.value(cmp.Or(ends[1], strconv.Itoa(f.min)))
			last, lastErr := f.value(cmp.Or(ends[2], strconv.Itoa(f.highest())))
			if firstErr != nil || lastErr != nil || first < f.min || first > last || last > f.highest() {
				return nil, fmt.Errorf("%s %s: a random range must run upwards within %d~%d",
					f.name, clip(word), f.min, f.highest())
			}
			if isDelay {
				s.delayMinutes = last - first
			} else {
				first += pick(last-first+1, seed, i, j)
			}
			items[j] = strconv.Itoa(first)
		}
		settled[i] = strings.Join(items, ",")
		switch {
		case settled[i] == word:
		case isDelay:
			s.notes = append(s.notes, fmt.Sprintf("cronie picks a minute from %s, so its job has minute %s and "+
				"a jitter of %d minutes", clip(word), settled[i], s.delayMinutes))
		default:
			pinned[i] = settled[i]
			s.pinned = pinned
			s.notes = append(s.notes, fmt.Sprintf("cronie picks the %s from %s; its job, and the line once wrapped, "+
				"keep to %s", f.name, clip(word), clip(settled[i])))
		}
	}
	return settled, nil
}

// pick returns a number below n, which is the same for the same seed.
func pick(n int, seed ...any) int {
	hash := fnv.New32a()
	fmt.Fprint(hash, seed...)
	return int(hash.Sum32() % uint32(n))
}
