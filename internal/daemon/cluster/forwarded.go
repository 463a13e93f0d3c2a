package cluster

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// This file makes a request that a member has passed on look to the leader's hub as it looked to that member.

// These are set by the member that passes a request on, and are read on the cluster port alone.
const (
	forwardedHeader = "X-Kata-Forwarded" // how the client had connected: http or https
	clientHeader    = "X-Kata-Client"    // the client's end of its connection
	serverHeader    = "X-Kata-Server"    // the member's end of it
	ownerHeader     = "X-Kata-Owner"     // the client has shown that member's owner token
	// notLeadingHeader marks the answer of a member that has not looked at the request.
	notLeadingHeader = "X-Kata-Not-Leading"
)

// describeClient returns a request as it goes to the leader. The owner token stays on its own machine.
func (m *Member) describeClient(p *httputil.ProxyRequest) *http.Request {
	header := p.Out.Header
	header.Del(ownerHeader)
	if m.IsOwner(p.In) {
		header.Del("Authorization")
		header.Set(ownerHeader, "1")
	}
	header.Set(forwardedHeader, "http")
	if p.In.TLS != nil {
		header.Set(forwardedHeader, "https")
	}
	header.Set(clientHeader, p.In.RemoteAddr)
	header.Set(serverHeader, p.In.Context().Value(http.LocalAddrContextKey).(net.Addr).String())
	// ReverseProxy has dropped these, and the hub tells by them that a client is not on the member's host.
	for _, name := range []string{"Forwarded", "X-Forwarded-For"} {
		header[name] = p.In.Header[name]
	}
	return p.Out
}

// servePassedOn answers a request that another member has passed on.
func (m *Member) servePassedOn(w http.ResponseWriter, r *http.Request) {
	err := errNotLeading()
	if t, hub := m.serving(); t != nil && t.hasMember(callerOf(r)) {
		err = t.serve(hub, w, m.asFromClient(r))
	}
	if err != nil {
		w.Header().Set(notLeadingHeader, "1")
		Refuse(w, err)
	}
}

func (m *Member) asFromClient(r *http.Request) *http.Request {
	server, _ := netip.ParseAddrPort(r.Header.Get(serverHeader)) // the zero address is no host's
	r = r.WithContext(context.WithValue(r.Context(), http.LocalAddrContextKey, net.TCPAddrFromAddrPort(server)))
	r.RemoteAddr = r.Header.Get(clientHeader)
	if r.Header.Get(forwardedHeader) == "https" {
		r.TLS = new(tls.ConnectionState)
	}
	if r.Header.Get(ownerHeader) != "" {
		r.Header.Set("Authorization", "Bearer "+m.opts.OwnerToken)
	} else if m.IsOwner(r) {
		// Otherwise this token would work on the other members for just as long as this one leads.
		r.Header.Set("Authorization", "Bearer unknown")
	}
	return r
}

// MemberReached returns the member that a request's client has connected to.
func (m *Member) MemberReached(r *http.Request) proto.UID {
	if from, wasPassedOn := r.Context().Value(peerKey{}).(peer); wasPassedOn {
		return from.ID
	}
	return m.id
}

func (t *Term) hasMember(id proto.UID) (found bool) {
	// If the database is damaged, nobody is.
	_ = t.Store.View(func(v *fold.View) error { found = hasRow(v, id); return nil })
	return found
}
