package main

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// faultProxy is a TCP proxy on loopback that can be cut and stalled. Its address stays
// the same while the daemon behind it comes and goes.
type faultProxy struct {
	listener net.Listener
	// dropped counts the connections that cuts ended, and delayed the pieces of data that stalls held back.
	dropped, delayed atomic.Int64

	mu sync.Mutex
	// target is empty while the daemon is down, since its port may then be a stranger's.
	target string
	open   map[net.Conn]bool
	// Until these times it takes no connection, holds back requests, and holds back answers.
	cutUntil, requestsUntil, answersUntil time.Time
	// bytesPerSecond limits each connection, if it is set.
	bytesPerSecond atomic.Int64
}

func newFaultProxy(t *testing.T) *faultProxy {
	w := &faultProxy{open: map[net.Conn]bool{}}
	w.listener = acceptOnLoopback(t, w.carry)
	t.Cleanup(w.dropAll)
	return w
}

// acceptOnLoopback hands each connection to carry until the test ends, and then waits for those calls.
func acceptOnLoopback(t *testing.T, carry func(net.Conn)) net.Listener {
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	var carrying sync.WaitGroup
	carrying.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			carrying.Go(func() { carry(conn) })
		}
	})
	t.Cleanup(func() { listener.Close(); carrying.Wait() })
	return listener
}

func (w *faultProxy) dropAll() {
	w.setTarget("")
	w.clearFaults()
	w.cut(0)
}

func (w *faultProxy) address() string { return w.listener.Addr().String() }

func (w *faultProxy) setTarget(target string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.target = target
}

func (w *faultProxy) dial(near net.Conn) net.Conn {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.target == "" || time.Now().Before(w.cutUntil) {
		return nil
	}
	far, err := net.DialTimeout("tcp", w.target, patience)
	if err == nil {
		w.open[near], w.open[far] = true, true
	}
	return far
}

func (w *faultProxy) carry(near net.Conn) {
	far := w.dial(near)
	if far == nil {
		near.Close()
		return
	}
	var answering sync.WaitGroup
	answering.Go(func() { w.pump(near, far, &w.answersUntil) })
	w.pump(far, near, &w.requestsUntil)
	answering.Wait()
}

// pump delivers what it held back even if the sender has given up or died since, as a network can.
func (w *faultProxy) pump(to, from net.Conn, heldUntil *time.Time) {
	held := func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return time.Now().Before(*heldUntil)
	}
	for buffer := make([]byte, 32<<10); ; {
		n, readErr := from.Read(buffer)
		if n > 0 && held() {
			w.delayed.Add(1)
		}
		if rate := w.bytesPerSecond.Load(); rate > 0 {
			time.Sleep(time.Duration(n) * time.Second / time.Duration(rate))
		}
		for held() {
			time.Sleep(10 * time.Millisecond)
		}
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			break
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	to.Close()
	delete(w.open, to)
}

// cut drops every connection with whatever is held back on it, and takes no new one for a while.
func (w *faultProxy) cut(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cutUntil = time.Now().Add(d)
	w.dropped.Add(int64(len(w.open)+1) / 2)
	for conn := range w.open {
		conn.Close()
	}
}

// stall holds back answers, so that work is done and nobody hears of it, and perhaps requests too.
func (w *faultProxy) stall(d time.Duration, requests bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answersUntil = time.Now().Add(d)
	if requests {
		w.requestsUntil = w.answersUntil
	}
}

func (w *faultProxy) clearFaults() {
	w.bytesPerSecond.Store(0)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cutUntil, w.requestsUntil, w.answersUntil = time.Time{}, time.Time{}, time.Time{}
}
