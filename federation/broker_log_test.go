package federation

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
)

// handshakeLevels receives the level of each line that is logged about a handshake.
type handshakeLevels chan hclog.Level

func (levels handshakeLevels) Accept(_ string, level hclog.Level, message string, _ ...any) {
	if strings.Contains(message, "TLS handshake error") {
		levels <- level
	}
}

func TestBrokerWarnsOfABrokenHandshakeButNotOfAPeerThatHangsUp(t *testing.T) {
	first, _, _ := hubOfTwo(t)
	first.Close()
	levels := make(handshakeLevels, 2)
	logger := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard})
	logger.RegisterSink(levels)
	opts := first.opts
	opts.Logger = logger
	n, err := Start(opts)
	succeed(t, err)
	t.Cleanup(n.Close)

	const alertOfBadCertificate = "\x15\x03\x03\x00\x02\x02\x2a"
	for sent, want := range map[string]hclog.Level{"": hclog.Debug, alertOfBadCertificate: hclog.Warn} {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", n.BrokerAddress())
		succeed(t, err)
		_, err = io.WriteString(conn, sent)
		succeed(t, err)
		// Only the sending half is closed, since closing with the broker's greeting unread would reset the connection.
		tcp, _ := conn.(*net.TCPConn)
		succeed(t, tcp.CloseWrite())
		if got := <-levels; got != want {
			t.Errorf("a peer that sent %q was logged as %s, not %s", sent, got, want)
		}
		succeed(t, conn.Close())
	}
}
