package cluster

import (
	"flag"
	"os"
	"testing"
)

// These tests mostly wait for elections, so more of them can run at once than there are cores.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}
