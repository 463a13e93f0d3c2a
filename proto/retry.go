package proto

import (
	"cmp"
	"time"
)

const (
	maxRetryDelaySeconds = 24 * 3600
	maxRetryBackoff      = 10
	// These are the pauses of a policy that names no delay.
	defaultRetryDelay, longestDefaultRetryDelay = 250 * time.Millisecond, 30 * time.Second
	defaultRetryBackoff                         = 2
	// retryMargin is allowed for ending an attempt that has timed out, and for starting the next.
	retryMargin = 10 * time.Second
)

// RetryPolicy says how often, and after what pauses, work that has failed is tried again.
type RetryPolicy struct {
	// Retries is how many attempts may follow the first.
	Retries int64
	// DelaySeconds is the pause before the second attempt. Zero means 0.25 seconds.
	DelaySeconds int64
	// Backoff multiplies the pause after each attempt. Zero means 1 with a delay, and 2 without.
	Backoff int64
}

// RetryPolicy returns the policy for the job's whole action.
func (r RunnerOptions) RetryPolicy() RetryPolicy {
	return RetryPolicy{Retries: r.Retries, DelaySeconds: r.RetryDelaySeconds, Backoff: r.RetryBackoff}
}

// RetryPolicy returns the policy for one step.
func (s Step) RetryPolicy() RetryPolicy {
	return RetryPolicy{Retries: s.Retries, DelaySeconds: s.RetryDelaySeconds, Backoff: s.RetryBackoff}
}

// DelayAfter returns the pause that follows an attempt, counted from 1. It grows to a day at most, or to 30 seconds
// if the policy names no delay.
func (p RetryPolicy) DelayAfter(attempt int64) time.Duration {
	delay, longest, factor := time.Duration(p.DelaySeconds)*time.Second, maxRetryDelaySeconds*time.Second, p.Backoff
	if delay == 0 {
		delay, longest, factor = defaultRetryDelay, longestDefaultRetryDelay, cmp.Or(factor, defaultRetryBackoff)
	}
	for ; attempt > 1 && factor > 1 && delay < longest; attempt-- {
		delay *= time.Duration(factor)
	}
	return min(delay, longest)
}

// Longest returns how long all attempts and the pauses between them may take, in whole seconds, if each attempt has
// the given timeout. It is zero if that is.
func (p RetryPolicy) Longest(timeout time.Duration) time.Duration {
	if timeout == 0 {
		return 0
	}
	seconds := int64(timeout / time.Second)
	for attempt := range p.Retries {
		seconds += int64((p.DelayAfter(attempt+1)+retryMargin)/time.Second) + int64(timeout/time.Second)
	}
	return time.Duration(min(seconds, maxSeconds)) * time.Second
}

// LongestRun returns how long a run of the job may take with all its attempts, or zero if it has no timeout.
func (d JobDefinition) LongestRun() time.Duration {
	if d.TimeoutSeconds == nil {
		return 0
	}
	return d.Runner.RetryPolicy().Longest(time.Duration(*d.TimeoutSeconds) * time.Second)
}

// validate takes the path of the object that holds the policy's fields, with its final dot.
func (p RetryPolicy) validate(path string) error {
	const withoutRetries = "without retries"
	return cmp.Or(
		checkRange(path+"retries", p.Retries, 0, maxRetries),
		checkRange(path+"retry_delay_seconds", p.DelaySeconds, 0, maxRetryDelaySeconds),
		checkRange(path+"retry_backoff", p.Backoff, 0, maxRetryBackoff),
		refused(path+"retry_delay_seconds", p.DelaySeconds != 0 && p.Retries == 0, withoutRetries),
		refused(path+"retry_backoff", p.Backoff != 0 && p.Retries == 0, withoutRetries),
	)
}
