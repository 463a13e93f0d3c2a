package cli

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

const day = 24 * time.Hour

// parsePeriod reads a duration such as 90m, or a whole number of days such as 7d.
func parsePeriod(period string) (time.Duration, error) {
	lower := strings.ToLower(period)
	if digits, inDays := strings.CutSuffix(lower, "d"); inDays {
		days, err := strconv.ParseUint(digits, 10, 16)
		return time.Duration(days) * day, err
	}
	return time.ParseDuration(lower)
}

// periodFlag is a flag's value that parsePeriod reads.
type periodFlag time.Duration

func periodVar(flags *pflag.FlagSet, p *time.Duration, name string, initial time.Duration, usage string) {
	*p = initial
	flags.Var((*periodFlag)(p), name, usage)
}

func (f *periodFlag) Set(text string) error {
	period, err := parsePeriod(text)
	if err != nil {
		return errors.New("it must be a length of time, such as 30s, 90m, 1h30m or 7d")
	}
	*f = periodFlag(period)
	return nil
}

// String gives zero as pflag expects it, so that help shows no default for it.
func (f *periodFlag) String() string {
	if *f == 0 {
		return "0"
	}
	return time.Duration(*f).String()
}

func (*periodFlag) Type() string { return "duration" }
