package federation

import (
	"bytes"
	"io"
	"net"
	"sync"
	"time"
)

const (
	maxGreetingBytes = 32 << 10
	// What a server sent before it closed has arrived by the time that a write fails.
	unreadTimeout = 100 * time.Millisecond
)

// greetingConn keeps what a server says while a connection is being made. One that has too many connections greets,
// says so in plain text and closes, and the client then reports only a broken pipe or a failed TLS handshake.
type greetingConn struct {
	net.Conn

	mu    sync.Mutex
	heard []byte
	ended bool
}

func (g *greetingConn) Read(p []byte) (int, error) {
	n, err := g.Conn.Read(p)
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.ended && len(g.heard) < maxGreetingBytes {
		g.heard = append(g.heard, p[:n]...)
	}
	return n, err
}

func (g *greetingConn) Write(p []byte) (int, error) {
	n, err := g.Conn.Write(p)
	if err != nil && !g.hasEnded() && g.SetReadDeadline(time.Now().Add(unreadTimeout)) == nil {
		_, _ = io.CopyN(io.Discard, g, maxGreetingBytes) // Read keeps it, and the connection is broken anyway
	}
	return n, err
}

func (g *greetingConn) hasEnded() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.ended
}

// end stops keeping what is read, and reports whether the server said that it has too many connections.
func (g *greetingConn) end() (serverIsFull bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	serverIsFull = bytes.Contains(g.heard, []byte("-ERR 'maximum connections exceeded'"))
	g.ended, g.heard = true, nil
	return serverIsFull
}
