package clock

import (
	"time"

	"github.com/cenkalti/backoff/v5"
)

// DoublingPauses returns pauses that start at first and double up to longest. They have no random part, since the
// manual states them.
func DoublingPauses(first, longest time.Duration) backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, Multiplier: 2, MaxInterval: longest}
}
