package federation

import (
	"crypto/tls"
	"net/url"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/katacron/katacron/proto"
)

// Fabric is an existing NATS deployment. A hub with a URL serves on it instead
// of embedding a broker. A spoke uses it for hubs that do; without a URL of its
// own, it takes the one in the join code.
type Fabric struct {
	// URL lists servers, separated by commas. It may hold a user and password.
	URL string
	// CredentialsFile holds a user's JWT and seed, and CAFile the authorities to trust.
	CredentialsFile, CAFile string
	// CertFile and KeyFile hold a client certificate and its key.
	CertFile, KeyFile string
}

func (f Fabric) options() []nats.Option {
	var options []nats.Option
	if f.CredentialsFile != "" {
		options = append(options, nats.UserCredentials(f.CredentialsFile))
	}
	if f.CAFile != "" {
		options = append(options, nats.RootCAs(f.CAFile))
	}
	if f.CertFile != "" {
		options = append(options, nats.ClientCert(f.CertFile, f.KeyFile))
	}
	return options
}

// validate refuses settings that cannot work in any role.
func (f Fabric) validate() error {
	if (f.CertFile == "") != (f.KeyFile == "") {
		return proto.Errorf(proto.CodeValidation, "--nats-cert and --nats-key must be given together")
	}
	if f.CertFile != "" {
		if _, err := tls.LoadX509KeyPair(f.CertFile, f.KeyFile); err != nil {
			return proto.Errorf(proto.CodeValidation, "--nats-cert and --nats-key: %v", err)
		}
	}
	if f.URL == "" {
		return nil
	}
	_, err := parseServers(f.URL)
	return err
}

// checkFiles refuses files that the client cannot use.
func (f Fabric) checkFiles() error {
	for _, option := range f.options() {
		if err := option(new(nats.Options)); err != nil {
			return proto.Errorf(proto.CodeValidation, "--nats-creds, --nats-ca, --nats-cert or --nats-key: %v", err)
		}
	}
	return nil
}

func isWebsocket(u *url.URL) bool { return u.Scheme == "ws" || u.Scheme == "wss" }

// parseServers reads a list of URLs. If one asks for TLS, all must have it. An error does not show the list.
func parseServers(list string) (servers []natsServer, err error) {
	secure := false
	for text := range strings.SplitSeq(list, ",") {
		u, err := url.Parse(strings.TrimSpace(text))
		// If a secret holds an unescaped /, ? or #, the part before it is parsed as the host, and would be shown.
		if err != nil || u.Host == "" || strings.Contains(u.EscapedPath()+u.RawQuery+u.EscapedFragment(), "@") {
			return nil, proto.Errorf(proto.CodeValidation,
				"--nats-url: must be URLs such as tls://nats.example:4222, separated by commas").
				WithHint("percent-encode any punctuation in a password or token")
		}
		servers = append(servers, natsServer{url: u})
		secure = secure || u.Scheme == "tls" || u.Scheme == "wss"
	}
	for i := range servers {
		servers[i].secure = secure
	}
	return servers, nil
}

// publicAddress returns the servers' URLs without what may be a secret: the user, the password and the query.
func publicAddress(servers []natsServer) string {
	var urls []string
	for _, s := range servers {
		text := s.url.Scheme + "://" + s.url.Host
		if isWebsocket(s.url) {
			text += s.url.EscapedPath()
		}
		urls = append(urls, text)
	}
	return strings.Join(urls, ",")
}

// hasQuery reports whether the hub sends a websocket server a query, which its join codes leave out.
func (f Fabric) hasQuery() bool {
	servers, _ := parseServers(f.URL) // there are none without a URL
	return slices.ContainsFunc(servers, func(s natsServer) bool { return isWebsocket(s.url) && s.url.RawQuery != "" })
}

// Permissions returns the subjects that this node needs on a Fabric, in all its projects.
func (n *Node) Permissions() proto.Permissions {
	hub, spoke := hubChannels(n.opts.Store.Instance()), channel("kata.*."+keyID(public(n.hub.keys.signing))+".*")
	otherHubs := otherHubsPrefix(n.opts.Store.Instance()) + ".>"
	return proto.Permissions{
		Hub:   proto.Subjects{Publish: append(hub.toSpoke(), otherHubs), Subscribe: append(hub.toHub(), otherHubs)},
		Spoke: proto.Subjects{Publish: spoke.toHub(), Subscribe: spoke.toSpoke()},
	}
}
