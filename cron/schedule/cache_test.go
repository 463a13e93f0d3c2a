package schedule

import (
	"strconv"
	"testing"
)

func TestCacheIsBounded(t *testing.T) {
	var c cache[int]
	for i := range 2 * maxCacheEntries {
		if got, err := c.get(strconv.Itoa(i), strconv.Atoi); got != i || err != nil {
			t.Fatalf("%d: got %d, %v", i, got, err)
		}
	}
	if len(c.entries) != maxCacheEntries {
		t.Errorf("it holds %d entries", len(c.entries))
	}
}

func TestCacheKeepsSuccessesAndNoFailures(t *testing.T) {
	var c cache[int]
	for key, want := range map[string]int{"1": 1, "junk": 3} {
		builds := 0
		for range 3 {
			_, _ = c.get(key, func(key string) (int, error) { builds++; return strconv.Atoi(key) })
		}
		if builds != want {
			t.Errorf("%q was built %d times, want %d", key, builds, want)
		}
	}
}
