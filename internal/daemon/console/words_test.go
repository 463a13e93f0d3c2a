package console_test

import "testing"

func TestSchedulesAreSaidInWords(t *testing.T) {
	s := newSite(t)
	v := s.signIn(s.Token)
	form := v.newJobForm()
	for expr, words := range map[string]string{
		"* * * * *":             "Every minute",
		"@weekly":               "At 00:00 on Sunday (UTC)",
		"@every 90m":            "Every 90 minutes",
		"*/15 9-17 * * MON-FRI": "Every 15 minutes from 09:00 to 17:45 on weekdays",
		"0 6,18 L feb *":        "At 06:00 and 18:00 on the last day of the month in February",
		"0 0 * * 5#3":           "At 00:00 on the third Friday of the month",
		"*/7 * * * *":           "*/7 * * * *",
	} {
		form.Set("cron", expr)
		v.send("preview", form).says("valid " + words)
	}
}
