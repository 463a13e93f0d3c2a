package httplimit

import (
	"cmp"
	"net"
	"slices"
	"sync/atomic"
	"time"
)

// Listener cuts off clients that stop reading. http.Server's WriteTimeout cannot: it
// counts from the request, and so would end streams and long waits as well.
func (l Limits) Listener(inner *net.TCPListener) net.Listener {
	return listener{inner, cmp.Or(l.Stall, stallTimeout)}
}

type listener struct {
	*net.TCPListener
	stall time.Duration
}

func (l listener) Accept() (net.Conn, error) {
	c, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return &conn{TCPConn: c, stall: l.stall}, nil
}

type conn struct {
	*net.TCPConn
	stall time.Duration
	// governed says that the caller has set a deadline of its own. net/http clears it after each response.
	governed atomic.Bool
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.governed.Store(!t.IsZero())
	return c.TCPConn.SetWriteDeadline(t)
}

func (c *conn) Write(p []byte) (written int, err error) {
	if c.governed.Load() {
		return c.TCPConn.Write(p)
	}
	for piece := range slices.Chunk(p, writePiece) {
		_ = c.TCPConn.SetWriteDeadline(time.Now().Add(c.stall)) // if it is closed, the write says so
		n, err := c.TCPConn.Write(piece)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}
