package main

import (
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// slowLine is a TCP proxy on loopback. In each direction, all its connections wait in one queue without a bound, as
// they do in a modem with a large buffer.
type slowLine struct {
	listener net.Listener
	rate     int // bytes a second, or zero for no limit

	mu      sync.Mutex
	target  string
	clients []net.Conn
	// freeAt is when each direction will have carried all that waits for it.
	freeAt       [2]time.Time
	longestDelay time.Duration
}

func cmdLine(ts *testscript.TestScript, _ bool, args []string) {
	n := networkOf(ts)
	if args[0] == "open" {
		n.line = &slowLine{listener: must(net.Listen("tcp", "127.0.0.1:0"))}
		if len(args) > 1 {
			n.line.rate = must(strconv.Atoi(args[1]))
		}
		go n.line.serve()
		ts.Defer(func() { n.line.listener.Close() })
		ts.Setenv("LINE", n.line.listener.Addr().String())
		return
	}
	n.line.mu.Lock()
	defer n.line.mu.Unlock()
	switch args[0] {
	case "to":
		n.line.target = args[1]
	case "says":
		for _, client := range n.line.clients {
			fmt.Fprintf(client, "-ERR '%s'\r\n", args[1])
		}
	case "backlog":
		if most := int(n.line.longestDelay.Seconds() * float64(n.line.rate)); most > must(strconv.Atoi(args[1])) {
			ts.Fatalf("%d bytes waited", most)
		}
	default:
		ts.Fatalf("a line cannot %s", args[0])
	}
}

func (l *slowLine) serve() {
	for {
		client, err := l.listener.Accept()
		if err != nil {
			return
		}
		l.mu.Lock()
		l.clients = append(l.clients, client)
		far, err := net.DialTimeout("tcp", l.target, patience)
		l.mu.Unlock()
		if err != nil {
			client.Close()
			continue
		}
		go l.carry(far, client, 0)
		go l.carry(client, far, 1)
	}
}

func (l *slowLine) carry(to, from net.Conn, direction int) {
	type packet struct {
		data    []byte
		arrives time.Time
	}
	queue := make(chan packet, 1024)
	defer close(queue)
	go func() {
		defer to.Close()
		for p := range queue {
			time.Sleep(time.Until(p.arrives))
			_, _ = to.Write(p.data) // the other direction finds that the connection has ended
		}
	}()
	for {
		data := make([]byte, 4<<10)
		n, err := from.Read(data)
		if err != nil {
			return
		}
		queue <- packet{data[:n], l.enqueue(direction, n)}
	}
}

func (l *slowLine) enqueue(direction, bytes int) (arrives time.Time) {
	if l.rate == 0 {
		return arrives
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delay := max(time.Until(l.freeAt[direction]), 0) + time.Duration(bytes)*time.Second/time.Duration(l.rate)
	l.longestDelay = max(l.longestDelay, delay)
	l.freeAt[direction] = time.Now().Add(delay)
	return l.freeAt[direction]
}
