package proto

import (
	"fmt"
	"strings"
	"unicode"
)

// This file holds the form of a runner's summary, for those who write it and those who read it. Its first lines say
// how the run went. After a blank line may follow the end of the run's output, which is anybody's text.

const (
	stepPrefix     = "step "
	attemptsPrefix = "attempts: "
)

// StepLine is the line of a workflow's summary that says how a step went.
func StepLine(key, outcome string) string { return stepPrefix + key + ": " + outcome }

// AttemptsLine is the line that says how many of its attempts a run has used.
func AttemptsLine(used, allowed int64) string {
	return fmt.Sprintf("%s%d of %d", attemptsPrefix, used, allowed)
}

func (s Summary) outcome() string {
	outcome, _, _ := strings.Cut(s.Message, "\n\n")
	return outcome
}

// StepOutcomes returns how each step went, by its key, as in "failed (exit status 2, attempt 1)".
func (s Summary) StepOutcomes() map[string]string {
	outcomes := map[string]string{}
	for line := range strings.Lines(s.outcome()) {
		if rest, isStep := strings.CutPrefix(line, stepPrefix); isStep {
			key, outcome, _ := strings.Cut(rest, ": ")
			outcomes[key] = strings.TrimSpace(outcome)
		}
	}
	return outcomes
}

// Attempts returns how many attempts a run with retries has used, as in "2 of 3", or "" for any other run.
func (s Summary) Attempts() string {
	for line := range strings.Lines(s.outcome()) {
		if attempts, found := strings.CutPrefix(line, attemptsPrefix); found {
			return strings.TrimSpace(attempts)
		}
	}
	return ""
}

// Headline returns the cause and the exit status in one short line, which has none of the run's output. Of a
// workflow it tells the first step that has failed.
func (s Summary) Headline() string {
	reason, isReason := strings.CutPrefix(s.outcome(), "reason: ")
	if !isReason {
		return decisiveLine(reason)
	}
	reason, rest, _ := strings.Cut(reason, "\n")
	rest = decisiveLine(rest)
	if strings.IndexFunc(rest, unicode.IsUpper) == 0 {
		return shortLine(reason) + ". " + rest
	}
	return strings.TrimSuffix(shortLine(reason)+", "+rest, ", ")
}

func decisiveLine(outcome string) string {
	for line := range strings.Lines(outcome) {
		if strings.HasPrefix(line, stepPrefix) && strings.Contains(line, ": failed (") {
			return shortLine(line)
		}
	}
	return shortLine(outcome)
}

func shortLine(text string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return fmt.Sprintf("%.200s", strings.TrimSpace(line))
}
