package proto_test

import (
	"net/netip"
	"testing"

	"github.com/katacron/katacron/proto"
)

func TestConnectionStaysOnItsHostOnlyByLoopbackOrItsOwnAddress(t *testing.T) {
	for _, c := range []struct {
		local, remote string
		want          bool
	}{
		{"127.0.0.1", "127.0.0.2", true},
		{"::1", "::1", true},
		{"192.0.2.1", "::ffff:192.0.2.1", true},
		{"192.0.2.1", "192.0.2.2", false},
		{"127.0.0.1", "192.0.2.2", false},
		{"", "", false},
	} {
		// An empty text gives the zero address, as a connection that is not TCP does.
		local, _ := netip.ParseAddr(c.local)
		remote, _ := netip.ParseAddr(c.remote)
		if got := proto.SameHost(local, remote); got != c.want {
			t.Errorf("from %q to %q: got %v", c.local, c.remote, got)
		}
	}
}
