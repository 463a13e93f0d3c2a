package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"net"
	"testing"
	"time"
)

// clusterProxy stands before a member's cluster port. It gives each member that dials a faultProxy of its own, so
// that one pair can be cut, in one direction.
type clusterProxy struct {
	listener net.Listener
	// from has a link for each member's name, and one for "", which carries whoever gives another name.
	from map[string]*faultProxy
}

func newClusterProxy(t *testing.T, names []string) *clusterProxy {
	p := &clusterProxy{from: map[string]*faultProxy{}}
	for _, name := range append([]string{""}, names...) {
		p.from[name] = &faultProxy{open: map[net.Conn]bool{}}
	}
	p.listener = acceptOnLoopback(t, p.carry)
	for _, link := range p.from {
		t.Cleanup(link.dropAll)
	}
	return p
}

func (p *clusterProxy) address() string { return p.listener.Addr().String() }

func (p *clusterProxy) setTarget(target string) {
	for _, link := range p.from {
		link.setTarget(target)
	}
}

// peekedConn is a connection whose first bytes have been looked at.
type peekedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c peekedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// carry finds the caller's name in the first TLS record, which is not encrypted.
func (p *clusterProxy) carry(near net.Conn) {
	const headerBytes, maxRecordBytes = 5, 16 << 10
	reader := bufio.NewReaderSize(near, headerBytes+maxRecordBytes)
	_ = near.SetReadDeadline(time.Now().Add(patience)) // if it is closed, the read says so
	hello, err := reader.Peek(headerBytes)
	if err == nil {
		hello, err = reader.Peek(headerBytes + int(binary.BigEndian.Uint16(hello[3:])))
	}
	if err != nil || near.SetReadDeadline(time.Time{}) != nil {
		near.Close()
		return
	}
	link := p.from[""]
	for name, own := range p.from {
		if name != "" && bytes.Contains(hello, []byte(name+".member.kata")) {
			link = own
		}
	}
	link.carry(peekedConn{near, reader})
}
