package client

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"
)

const (
	// A wait on a member is checked this often, and is given up if the member then stays silent for silenceTimeout.
	watchEvery     = time.Second
	silenceTimeout = 2 * time.Second
	probeTimeout   = 5 * time.Second
	probeRetry     = 250 * time.Millisecond
	maxHealthBytes = 4 << 10
)

// member is one of a client's addresses.
type member struct {
	origin string
	http   *http.Client

	mu sync.Mutex
	// heardAt is when anything last came from it, and probeTime how long its latest answer to a probe took.
	heardAt   time.Time
	probeTime time.Duration
	probing   *probe
}

// probe is one request for a member's /healthz, which all who ask meanwhile share. It carries no token.
type probe struct {
	waiters int
	cancel  context.CancelFunc
	done    chan struct{}
	healthy bool
	err     error
}

func (m *member) noteHeard() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.heardAt = time.Now()
}

func (m *member) heardWithin(d time.Duration) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(m.heardAt) < d
}

// askHealth reports whether the member says that it is healthy. It fails if there is no answer.
func (m *member) askHealth(ctx context.Context) (healthy bool, err error) {
	p := m.joinProbe()
	defer m.leaveProbe(p)
	select {
	case <-p.done:
		return p.healthy, p.err
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

func (m *member) joinProbe() *probe {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.probing == nil {
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		m.probing = &probe{cancel: cancel, done: make(chan struct{})}
		go m.runProbe(ctx, m.probing)
	}
	m.probing.waiters++
	return m.probing
}

func (m *member) leaveProbe(p *probe) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p.waiters--
	if p.waiters > 0 {
		return
	}
	p.cancel()
	if m.probing == p {
		m.probing = nil
	}
}

func (m *member) runProbe(ctx context.Context, p *probe) {
	defer close(p.done)
	began := time.Now()
	p.healthy, p.err = m.getHealth(ctx)

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.probing == p {
		m.probing = nil
	}
	if p.err == nil {
		m.heardAt = time.Now()
		m.probeTime = min(time.Since(began), probeTimeout)
	}
}

func (m *member) getHealth(ctx context.Context) (healthy bool, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, m.origin+"/healthz", nil)
	if err != nil {
		return false, err
	}
	res, err := m.http.Do(req)
	if err != nil && ctx.Err() != nil {
		return false, errSilent
	} else if err != nil {
		return false, err
	}
	defer res.Body.Close()
	_, _ = io.CopyN(io.Discard, res.Body, maxHealthBytes) // so that the connection can be used again
	return res.StatusCode == http.StatusOK, nil
}

// patience is how long the member may take over a probe. A slow link gets longer.
func (m *member) patience() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return max(silenceTimeout, 2*m.probeTime)
}

// checkAlive reports whether anything comes from the member in time. A probe that fails at once is repeated, since a
// daemon that is stopping takes no new connections while it finishes its requests.
func (m *member) checkAlive(ctx context.Context) (alive, saysUnhealthy bool) {
	began, patience := time.Now(), m.patience()
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		if healthy, err := m.askHealth(limited); err == nil {
			return true, !healthy
		}
		if !sleep(limited, probeRetry) {
			// A timer that is this late shows that it was this process that stood still.
			wasSuspended := time.Since(began) > patience+watchEvery
			return wasSuspended || m.heardWithin(patience), false
		}
	}
}

// sleep reports whether the time has passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
