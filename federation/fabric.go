package federation

import (
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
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
}

func (f Fabric) options() []nats.Option {
	var options []nats.Option
	if f.CredentialsFile != "" {
		options = append(options, nats.UserCredentials(f.CredentialsFile))
	}
	if f.CAFile != "" {
		options = append(options, nats.RootCAs(f.CAFile))
	}
	return options
}

// address returns the URL without its secrets. An error does not show it either.
func (f Fabric) address() (string, error) {
	var servers []string
	for server := range strings.SplitSeq(f.URL, ",") {
		u, err := url.Parse(strings.TrimSpace(server))
		// If a secret holds an unescaped /, ? or #, the part before it is parsed as the host, and would be shown.
		if err != nil || u.Host == "" || strings.Contains(u.EscapedPath()+u.RawQuery+u.EscapedFragment(), "@") {
			return "", proto.Errorf(proto.CodeValidation,
				"--nats-url: must be URLs such as tls://nats.example:4222, separated by commas").
				WithHint("percent-encode any punctuation in a password or token")
		}
		servers = append(servers, u.Scheme+"://"+u.Host)
	}
	return strings.Join(servers, ","), nil
}

// connect makes a hub's connection. It reconnects forever, buffers nothing while it is disconnected,
// and calls connected each time it connects.
func (f Fabric) connect(logger hclog.Logger, connected func(), more ...nats.Option) (*nats.Conn, error) {
	back := func(*nats.Conn) { logger.Info("connected to NATS"); connected() }
	conn, err := nats.Connect(f.URL, append(slices.Concat(f.options(), more),
		nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(), nats.ReconnectBufSize(-1),
		nats.ReconnectWait(time.Second), nats.Timeout(dialTimeout), nats.PingInterval(dialTimeout), logErrors(logger),
		nats.ConnectHandler(back), nats.ReconnectHandler(back),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				logger.Warn("lost the connection to NATS", "error", err)
			}
		}),
	)...)
	if err != nil {
		return nil, proto.Errorf(proto.CodeValidation, "--nats-url, --nats-creds or --nats-ca: %v", err)
	}
	return conn, nil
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
