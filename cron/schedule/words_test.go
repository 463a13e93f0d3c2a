package schedule_test

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/katacron/katacron/cron/schedule"
)

func TestEverySpellingOfAScheduleHasTheSameTrueWords(t *testing.T) {
	for want, spellings := range map[string][]string{
		"Every second":     {"@every 1s"},
		"Every 90 seconds": {"@every 1m30s"},
		"Every 90 minutes": {"@every 90m", "TZ=Asia/Tokyo @EVERY 1h30m"},
		"Every 2 days":     {"@every 48h"},

		"Every minute":                     {"* * * * *", "0-59 */1 ? 1-12 0-7", "* * 1-31 * MON"},
		"Every 15 minutes":                 {"*/15 * * * *", "45,30,15,0 * * * *", "TZ=Asia/Tokyo 0/15 * * * *"},
		"Every hour at :00":                {"@hourly", "*/60 * * * *"},
		"Every hour at :00 (Asia/Kolkata)": {"CRON_TZ=Asia/Kolkata @hourly"},
		"Every hour at :00 and :45":        {"*/45 * * * *"},
		"Every hour at :05, :25 and :45":   {"5/20 * * * *"},
		"Every 2 hours at :30 (UTC)":       {"30 */2 * * *"},

		"Every 2 hours at :00 from 01:00 to 23:00 (UTC)":         {"0 1/2 * * *"},
		"Every hour at :10 from 09:10 to 17:10 (UTC)":            {"10 9-17 * * *"},
		"Every 15 minutes from 09:00 to 17:45 on weekdays (UTC)": {"*/15 9-17 * * MON-FRI", "0/15 9-17 ? * 5,1-4"},

		"Every minute from 00:00 to 02:59 and from 22:00 to 23:59 on Monday (UTC)": {"* 22-2 * * 1"},

		"Every day at 00:00 (UTC)":                    {"@daily", "@midnight", "00 0 * * sun-sat"},
		"Every day at 03:00 (Europe/Berlin)":          {"TZ=Europe/Berlin 0 3 * * *"},
		"Every day at 00:00, 10:00 and 20:00 (UTC)":   {"0 */10 * * *"},
		"Every day at 03:00 in June to August (UTC)":  {"0 3 * jun-aug *", "0 3 * 8,7,6 *"},
		"At 00:00 on Sunday (UTC)":                    {"@weekly", "0 0 * * 7", "0 0 * * 0-0", "0 0 * * 0,0#2"},
		"At 00:00 on Friday to Sunday (UTC)":          {"0 0 * * 5-7", "0 0 * * fri-sun"},
		"At 00:00 on days 1 to 7 of the month (UTC)":  {"0 0 1-7 * *"},
		"At 00:00 on the last day of the month (UTC)": {"0 0 L * *", "0 0 l,L * ?"},

		"At 00:00 on day 1 of the month in January (UTC)":           {"@yearly", "0 0 1 JAN *"},
		"At 00:00 on day 1 and the last weekday of the month (UTC)": {"0 0 LW,1 * *"},
		"At 00:00 on the weekday nearest day 15 of the month (UTC)": {"0 0 15W * *"},
		"At 00:00 on the third Friday of the month (UTC)":           {"0 0 * * 5#3", "0 0 ? * FRI#3"},
		"At 00:00 on the last Sunday of the month (UTC)":            {"0 0 * * 7L", "0 0 * * sunl"},

		"At 00:00 on day 13 of the month and also on Friday (UTC)":         {"0 0 13 * 5"},
		"At 00:00 on day 13 of the month and also on Friday, in May (UTC)": {"0 0 13 5 5"},
		"At 00:00 on days 1 and 21 of the month and also on Monday (UTC)":  {"0 0 1-31/20 * 1"},
		"At 00:00 on days 1 and 21 of the month, but only on Monday (UTC)": {"0 0 */20 * 1"},

		"*/7 * * * *":              {"*/7 * * * *", "0-59/7 * * * *"},
		"*/7 * * * * (Asia/Tokyo)": {"TZ=Asia/Tokyo */7 * * * *"},
		"0 0 */2 * 1":              {"0 0 */2 * MON"},
		"0 0 1-31/2 * 1":           {"0 0 1/2 * MON"},
		"1-9 0 */31,1,21,L * 1":    {"1-9 0 */20,l * 1"},
	} {
		for _, expr := range spellings {
			if got := mustParse(t, expr, schedule.Options{}).Words(); got != want {
				t.Errorf("%s: got %q, want %q", expr, got, want)
			}
		}
	}
	if got := new(schedule.Schedule).Words(); got != "Never" {
		t.Errorf("the zero Schedule: got %q", got)
	}
}

// listed spells a field value by value.
func listed(f referenceField) string {
	var items []string
	for _, value := range slices.Sorted(maps.Keys(f.values)) {
		items = append(items, strconv.Itoa(value))
	}
	return strings.Join(items, ",")
}

func TestWordsDependOnTheOccurrencesAndTellSchedulesApart(t *testing.T) {
	start := at("2027-01-01T00:00:00Z")
	sample := func(s *schedule.Schedule) (occurrences []time.Time) {
		for days := 0; days < 400; days += 23 {
			occurrences = append(occurrences, nextN(s, start.Add(time.Duration(days)*25*time.Hour), 3)...)
		}
		return occurrences
	}
	byWords := map[string]*schedule.Schedule{}
	var expressions, sentences int
	for n := range 1000 {
		r := random(n)
		e := reference{
			minute:  randomField(r, 0, 59, 0, 30),
			hour:    randomField(r, 0, 23, 0, 9),
			day:     randomField(r, 1, 31, 1),
			month:   randomField(r, 1, 12, 1),
			weekday: randomField(r, 0, 6, 1),
		}
		s, err := schedule.Parse(e.String(), schedule.Options{})
		if err != nil {
			continue // its date never occurs
		}
		words := s.Words()
		same := byWords[words]
		if unicode.IsLetter(rune(words[0])) {
			sentences++
		} else {
			expressions++
			same = mustParse(t, words, schedule.Options{})
		}
		if same != nil && !slices.EqualFunc(sample(same), sample(s), time.Time.Equal) {
			t.Fatalf("case %d: %q is described as %q, which stands for other times", n, e, words)
		}
		byWords[words] = s

		e.minute.text, e.hour.text, e.month.text = listed(e.minute), listed(e.hour), listed(e.month)
		if got := mustParse(t, e.String(), schedule.Options{}).Words(); got != words {
			t.Fatalf("case %d: spelled as %q, it is %q and not %q", n, e, got, words)
		}
	}
	if expressions < 100 || sentences < 100 {
		t.Errorf("got %d expressions and %d sentences, want many of both", expressions, sentences)
	}
}
