package ping

import (
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/katacron/katacron/proto"
)

// Each limit allows a burst, and from then on so many requests a second.
const (
	// A job's logs are counted apart from its other pings, so that a chatty run cannot cost itself its outcome.
	jobBurst, jobRate = 60, 3
	// A key's jobs may all be due in the same second.
	keyBurst, keyRate = 3000, 200
	// Misses are counted by address. They never hold up a ping that is known, which may come through the same proxy.
	missBurst, missRate = 30, 1

	// A set of buckets remembers at most twice this many.
	maxBuckets = 10_000
	// One IPv6 client has at least a network of this prefix length to itself.
	clientPrefixBits = 64
)

type jobBucket struct {
	job   proto.UID
	isLog bool
}

type limits struct {
	now    func() time.Time
	jobs   buckets[jobBucket]
	keys   buckets[proto.UID]
	misses buckets[netip.Addr]
}

func newLimits(now func() time.Time) *limits {
	return &limits{
		now:    now,
		jobs:   buckets[jobBucket]{burst: jobBurst, rate: jobRate},
		keys:   buckets[proto.UID]{burst: keyBurst, rate: keyRate},
		misses: buckets[netip.Addr]{burst: missBurst, rate: missRate},
	}
}

// allowPing asks the job's limit first, so that one job's flood does not use up what its key allows the others.
func (l *limits) allowPing(to *target, s signal) bool {
	if !to.job.UID.IsZero() && !l.jobs.allow(jobBucket{to.job.UID, s == signalLog}, l.now()) {
		return false
	}
	return !to.secret.JobUID.IsZero() || l.keys.allow(to.secret.ID, l.now())
}

func (l *limits) allowMiss(remote string) bool {
	client, _ := netip.ParseAddrPort(remote) // all that cannot be read share the zero address
	address := client.Addr().Unmap()
	if network, err := address.Prefix(clientPrefixBits); err == nil {
		address = network.Addr()
	}
	return l.misses.allow(address, l.now())
}

// buckets holds a token bucket for each key. When recent is full it takes the place of older, so only a bucket that has
// been idle meanwhile is forgotten.
type buckets[K comparable] struct {
	burst int
	rate  rate.Limit

	mu            sync.Mutex
	recent, older map[K]*rate.Limiter
}

func (b *buckets[K]) allow(key K, now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	bucket := b.recent[key]
	if bucket == nil {
		if bucket = b.older[key]; bucket == nil {
			bucket = rate.NewLimiter(b.rate, b.burst)
		}
		if b.recent == nil || len(b.recent) == maxBuckets {
			b.recent, b.older = map[K]*rate.Limiter{}, b.recent
		}
		b.recent[key] = bucket
	}
	return bucket.AllowN(now, 1)
}
