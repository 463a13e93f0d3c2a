package client

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/katacron/katacron/proto"
)

const (
	// Each member has this head start over the next when they are asked for their health.
	probeStagger = 100 * time.Millisecond
	// Once all have been asked and one has answered, a healthy one is waited for this long.
	healthyGrace = 250 * time.Millisecond
	// A member that has not been heard for this long may have frozen, and is asked for its health before it is used.
	proofLifetime = 5 * time.Second
)

// preference is which member a client turns to first.
type preference struct {
	mu    sync.Mutex
	first int
	// proven says that the first has answered a request, and has not failed since.
	proven bool
}

func (c *Client) noteWorked(m *member) {
	p := &c.preference
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.proven || !c.members[p.first].heardWithin(proofLifetime) {
		p.first = slices.Index(c.members, m)
		p.proven = true
	}
}

// noteFailed makes a member the last choice, unless the client has already settled on another.
func (c *Client) noteFailed(m *member) {
	p := &c.preference
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.proven || c.members[p.first] == m {
		p.first = (slices.Index(c.members, m) + 1) % len(c.members)
		p.proven = false
	}
}

// candidates returns the members that a request has not tried, best first, and whether the best needs no probe.
func (c *Client) candidates(tried []*member) (members []*member, proven bool) {
	p := &c.preference
	p.mu.Lock()
	defer p.mu.Unlock()
	first := c.members[p.first]
	members = slices.Concat(c.members[p.first:], c.members[:p.first])
	members = slices.DeleteFunc(members, func(m *member) bool { return slices.Contains(tried, m) })
	return members, p.proven && !slices.Contains(tried, first) && first.heardWithin(proofLifetime)
}

type probeResult struct {
	member  *member
	healthy bool
	err     error
}

// choose returns the member that a request tries next. That is the proven one, or else the first to say that it is
// healthy, or else the best that answers at all. At least one member must be untried.
func (c *Client) choose(ctx context.Context, tried []*member) (chosen *member, healthy bool, err error) {
	members, proven := c.candidates(tried)
	if proven {
		return members[0], true, nil
	}
	probing, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan probeResult, len(members))
	failures := map[*member]error{}
	var stagger, grace <-chan time.Time
	for asked, finished := 0, 0; finished < len(members); {
		if asked < len(members) {
			go func(m *member) {
				healthy, err := m.askHealth(probing)
				results <- probeResult{m, healthy, err}
			}(members[asked])
			asked++
			stagger = time.After(probeStagger)
		}
		if asked == len(members) && chosen != nil && grace == nil {
			grace = time.After(healthyGrace)
		}
		select {
		case <-stagger:
		case <-grace:
			return chosen, false, nil
		case result := <-results:
			finished++
			switch {
			case ctx.Err() != nil:
				return nil, false, ctx.Err()
			case result.healthy:
				return result.member, true, nil
			case result.err != nil:
				failures[result.member] = result.err
			case chosen == nil || slices.Index(members, result.member) < slices.Index(members, chosen):
				chosen = result.member
			}
		}
	}
	if chosen == nil {
		return nil, false, c.noneAnswers(failures)
	}
	return chosen, false, nil
}

// noneAnswers lists the failures in the order of the addresses, so that the same outage gives the same message.
func (c *Client) noneAnswers(failures map[*member]error) error {
	all := proto.Errorf(proto.CodeUnavailable, "")
	var messages []string
	for _, m := range c.members {
		if failures[m] == nil {
			continue
		}
		one := m.noAnswer(failures[m])
		messages = append(messages, one.Message)
		if one.Hint != "" {
			all.Hint = one.Hint
		}
	}
	all.Message = strings.Join(messages, "; ")
	return all.NotTaken()
}
