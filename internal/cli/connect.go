package cli

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

func homeDir() (home.Dir, error) {
	if dir := os.Getenv("KATA_HOME"); dir != "" {
		return home.Dir(dir), nil
	}
	dir, err := os.UserHomeDir()
	if err != nil {
		return "", invalid("KATA_HOME is not set, and %v", err)
	}
	return home.Dir(filepath.Join(dir, ".kata")), nil
}

func (a *app) remote() string { return cmp.Or(a.server, os.Getenv("KATA_SERVER")) }

// connect keeps each token to its own origin: the owner token to the home's
// daemon, and KATA_AUTH_TOKEN to KATA_SERVER when that is set.
func (a *app) connect() (*client.Client, error) {
	if a.connected != nil {
		return a.connected, nil
	}
	h, err := homeDir()
	if err != nil {
		return nil, err
	}
	rt, running := h.Running()
	opts := client.Options{
		URL:           a.remote(),
		Token:         strings.TrimSpace(os.Getenv("KATA_AUTH_TOKEN")),
		AllowInsecure: os.Getenv("KATA_ALLOW_INSECURE") == "1",
	}
	local := running && (opts.URL == "" || origin(opts.URL) == origin(rt.URL))
	switch configured := os.Getenv("KATA_SERVER"); {
	case opts.Token != "" && configured != "" && origin(configured) != origin(opts.URL):
		return nil, proto.Errorf(proto.CodeForbidden,
			"KATA_AUTH_TOKEN is for the origin in KATA_SERVER, and is not sent to the other one in --server").
			WithHint("set KATA_SERVER and KATA_AUTH_TOKEN together")
	case local:
		opts.URL = rt.URL
		opts.TLS = rt.Pinned()
		opts.AllowInsecure = true
		if opts.Token == "" {
			opts.Token, err = h.OwnerToken()
		}
	case opts.URL == "":
		return nil, proto.Errorf(proto.CodeUnavailable, "no daemon is running in %s", h).
			WithHint("start one with `kata serve`, or set KATA_SERVER")
	case opts.Token == "":
		return nil, proto.Errorf(proto.CodeAuthRequired,
			"there is no token for that server; the owner token goes only to the daemon running in %s", h).
			WithHint("set KATA_AUTH_TOKEN")
	default:
		opts.TLS, err = a.tlsConfig(os.Getenv("KATA_CA_FILE"))
	}
	if err == nil {
		a.connected, err = client.New(opts)
	}
	return a.connected, err
}

func origin(address string) string {
	u, err := url.Parse(strings.ToLower(address))
	if err != nil {
		return address
	}
	defaultPorts := map[string]string{"http": "80", "https": "443"}
	return u.Scheme + "://" + net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme]))
}

// maxAuthorityBytes is many times a system's whole bundle.
const maxAuthorityBytes = 8 << 20

func (a *app) tlsConfig(caFile string) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile == "" {
		return config, nil
	}
	pem, err := a.readUpTo(caFile, maxAuthorityBytes, "certificates")
	config.RootCAs = x509.NewCertPool()
	if err != nil || !config.RootCAs.AppendCertsFromPEM(pem) {
		return nil, invalid("KATA_CA_FILE: %v", cmp.Or(err, errors.New("it holds no PEM certificate")))
	}
	return config, nil
}

// onDaemon wraps a command that needs a client.
func (a *app) onDaemon(run func(c *client.Client, args []string) error) func([]string) error {
	return func(args []string) error {
		c, err := a.connect()
		if err != nil {
			return err
		}
		return run(c, args)
	}
}
