package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rogpeppe/go-internal/testscript"
)

// scriptNetwork is what a script has put between its daemons.
type scriptNetwork struct {
	servers      map[string]*server.Server
	authority    *x509.Certificate
	authorityKey ed25519.PrivateKey
	line         *slowLine
}

func newScriptNetwork() *scriptNetwork { return &scriptNetwork{servers: map[string]*server.Server{}} }

func networkOf(ts *testscript.TestScript) *scriptNetwork { return ts.Value("network").(*scriptNetwork) }

func cmdNATS(ts *testscript.TestScript, _ bool, args []string) {
	if len(args) == 0 {
		ts.Setenv("NATS", startNATS(ts, &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT}).ClientURL())
		return
	}
	name, path := args[0], ts.MkAbs(args[0]+".expanded.conf")
	config := "listen: \"127.0.0.1:-1\"\n" + os.Expand(ts.ReadFile(args[1]), ts.Getenv)
	ts.Check(os.WriteFile(path, []byte(config), 0o600))
	options, err := server.ProcessConfigFile(path)
	ts.Check(err)
	if srv := networkOf(ts).servers[name]; srv != nil {
		options.NoSigs, options.NoLog = true, true
		ts.Check(srv.ReloadOptions(options))
		return
	}
	srv := startNATS(ts, options)
	networkOf(ts).servers[name] = srv
	ts.Setenv(name, srv.Addr().String())
	if options.Websocket.Port != 0 {
		ts.Setenv(name+"_WS", must(url.Parse(srv.WebsocketURL())).Host)
	}
	if route := srv.ClusterAddr(); route != nil {
		ts.Setenv(name+"_ROUTE", route.String())
	}
	if len(options.Routes) > 0 && !eventually(func() bool { return srv.NumRemotes() > 0 }) {
		ts.Fatalf("the cluster did not form")
	}
}

func startNATS(ts *testscript.TestScript, options *server.Options) *server.Server {
	options.NoSigs, options.NoLog = true, true
	srv := must(server.NewServer(options))
	srv.Start()
	ts.Defer(func() { srv.Shutdown(); srv.WaitForShutdown() })
	if !srv.ReadyForConnections(patience) {
		ts.Fatalf("the NATS server did not start")
	}
	return srv
}

func cmdCertificate(ts *testscript.TestScript, _ bool, args []string) {
	write := func(name, kind string, der []byte) {
		ts.Check(os.WriteFile(ts.MkAbs(name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	}
	newKey := func() ed25519.PrivateKey { return ed25519.NewKeyFromSeed([]byte(rand.Text() + rand.Text())[:32]) }
	n, hourAgo, inAnHour := networkOf(ts), time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	if n.authority == nil {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: "authority"}, NotAfter: inAnHour, IsCA: true, BasicConstraintsValid: true,
		}
		n.authorityKey = newKey()
		der := must(x509.CreateCertificate(rand.Reader, template, template, n.authorityKey.Public(), n.authorityKey))
		n.authority = must(x509.ParseCertificate(der))
		write("ca.pem", "CERTIFICATE", der)
	}
	name, key := args[0], newKey()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: inAnHour,
	}
	if len(args) > 1 {
		template.NotAfter = hourAgo
	}
	der := must(x509.CreateCertificate(rand.Reader, template, n.authority, key.Public(), n.authorityKey))
	write(name+".pem", "CERTIFICATE", der)
	write(name+".key", "PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key)))
}

func cmdGateway(ts *testscript.TestScript, _ bool, args []string) {
	routes := http.NewServeMux()
	routes.Handle(args[2], httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: args[1]}))
	gateway := httptest.NewServer(routes)
	ts.Defer(gateway.Close)
	ts.Setenv(args[0], gateway.Listener.Addr().String())
}

func cmdIssues(ts *testscript.TestScript, _ bool, args []string) {
	body := fmt.Sprintf(`{"title":"filler","actor":"ops","body":%q}`, strings.Repeat("x", must(strconv.Atoi(args[1]))))
	for range must(strconv.Atoi(args[0])) {
		res, err := http.DefaultClient.Do(ownerRequest(ts, http.MethodPost, "/api/v1/projects/fleet/issues", body))
		ts.Check(err)
		ts.Check(res.Body.Close())
		if res.StatusCode >= http.StatusMultipleChoices {
			ts.Fatalf("got %s", res.Status)
		}
	}
}
