package schedule

import (
	"strings"
	"sync"
)

const maxCacheEntries = 2048

// cache remembers what is slow to make and is asked for again and again.
// Failures are not kept, so bad input cannot push good entries out.
type cache[T any] struct {
	// building admits one build at a time. Many callers that miss one key then
	// pay for it once, cronexpr's parser (which has global state) runs alone,
	// and a hit never waits for a build.
	building sync.Mutex

	mu      sync.RWMutex
	entries map[string]T
}

func (c *cache[T]) get(key string, build func(string) (T, error)) (T, error) {
	if value, ok := c.lookup(key); ok {
		return value, nil
	}
	c.building.Lock()
	defer c.building.Unlock()
	if value, ok := c.lookup(key); ok {
		return value, nil
	}
	key = strings.Clone(key) // it may be a slice of a whole request body
	value, err := build(key)
	if err == nil {
		c.store(key, value)
	}
	return value, err
}

func (c *cache[T]) lookup(key string) (T, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	value, ok := c.entries[key]
	return value, ok
}

// store makes room by dropping any one entry; one that is in demand soon returns.
func (c *cache[T]) store(key string, value T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[string]T{}
	}
	for old := range c.entries {
		if len(c.entries) < maxCacheEntries {
			break
		}
		delete(c.entries, old)
	}
	c.entries[key] = value
}
