package cli

import (
	"errors"
	"time"

	"github.com/spf13/pflag"

	"github.com/katacron/katacron/internal/textio"
)

const day = 24 * time.Hour

// periodFlag is a flag's value that textio.ParsePeriod reads.
type periodFlag time.Duration

func periodVar(flags *pflag.FlagSet, p *time.Duration, name string, initial time.Duration, usage string) {
	*p = initial
	flags.Var((*periodFlag)(p), name, usage)
}

func (f *periodFlag) Set(text string) error {
	period, err := textio.ParsePeriod(text)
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
