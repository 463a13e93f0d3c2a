package textio

import (
	"strconv"
	"strings"
	"time"
)

// ParsePeriod reads a duration such as 90m, or a whole number of days such as 7d.
func ParsePeriod(period string) (time.Duration, error) {
	lower := strings.ToLower(period)
	if digits, inDays := strings.CutSuffix(lower, "d"); inDays {
		days, err := strconv.ParseUint(digits, 10, 16)
		return time.Duration(days) * 24 * time.Hour, err
	}
	return time.ParseDuration(lower)
}
