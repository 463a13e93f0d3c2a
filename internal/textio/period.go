package textio

import (
	"math"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// ParsePeriod reads a duration such as 90m, or a whole number of days such as 7d.
func ParsePeriod(period string) (time.Duration, error) {
	lower := strings.ToLower(period)
	if digits, inDays := strings.CutSuffix(lower, "d"); inDays {
		days, err := strconv.ParseUint(digits, 10, 16)
		return time.Duration(days) * day, err
	}
	return time.ParseDuration(lower)
}

// FormatPeriod writes a duration as people type it, such as 5m or 7d. ParsePeriod reads it back.
func FormatPeriod(d time.Duration) string {
	if days := d / day; d%day == 0 && days > 0 && days <= math.MaxUint16 {
		return strconv.FormatInt(int64(days), 10) + "d"
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
