package textio_test

import (
	"testing"
	"time"

	"github.com/katacron/katacron/internal/textio"
)

func TestAPeriodIsWrittenAsItIsTyped(t *testing.T) {
	for _, typed := range []string{"0s", "45s", "1m30s", "10m", "1h0m30s", "1h30m", "36h", "7d"} {
		period, err := textio.ParsePeriod(typed)
		if written := textio.FormatPeriod(period); err != nil || written != typed {
			t.Errorf("%s is read as %v, %v, and written as %s", typed, period, err, written)
		}
	}
	const longerThanDaysAreRead = 70_000 * 24 * time.Hour
	if back, err := textio.ParsePeriod(textio.FormatPeriod(longerThanDaysAreRead)); back != longerThanDaysAreRead {
		t.Errorf("a long period is read back as %v, %v", back, err)
	}
}
