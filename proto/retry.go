package proto

import "cmp"

const (
	maxRetryDelaySeconds = 24 * 3600
	maxRetryBackoff      = 10
)

// RetryPolicy says how often, and after what pauses, work that has failed is tried again.
type RetryPolicy struct {
	// Retries is how many attempts may follow the first.
	Retries int64
	// DelaySeconds is the pause before the second attempt.
	DelaySeconds int64
	// Backoff multiplies the pause after each attempt. Zero leaves it as it is.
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
