// Package daemon wires a home directory, the store, federation, the background
// work and the HTTP API into one process. It starts no other process.
package daemon

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/internal/daemon/httplimit"
	"github.com/katacron/katacron/proto"
)

// A spoke has one connection to the embedded broker for its syncs, and at times one for its claims.
const connectionsPerSpoke = 2

// Config says how a daemon runs.
type Config struct {
	Home   home.Dir
	Listen string
	// AnyPort lets the API take a free port on loopback if Listen is taken.
	AnyPort                   bool
	TLSCert, TLSKey           string
	NATSListen, NATSAdvertise string
	NATS                      federation.Fabric
	// ClusterListen lets the daemon found or join a cluster, under ClusterName if that is set.
	ClusterListen, ClusterAdvertise, ClusterName string
	Timezone                                     string
	SweepInterval                                time.Duration
	// HoldDelivery is how long after its start the daemon waits before it does its own scheduled work.
	HoldDelivery time.Duration
	// RecoveryWait is how long a restored daemon waits for a peer that it has not heard from.
	RecoveryWait time.Duration
	Features     proto.Features
	Now          func() time.Time
	Logger       hclog.Logger
	Version      string
	Limits       httplimit.Limits
	Backups      backup.Schedule
	Reloadable
	// Reload is called for each value from ReloadSignals, and returns the configuration as it is then.
	Reload        func() (Reloadable, error)
	ReloadSignals <-chan os.Signal
	// Ready, if set, is called once requests are being served.
	Ready func(home.Runtime)
	// NewProjects, if set, is signalled when the daemon has got a project. A signal that would block is dropped.
	NewProjects chan<- struct{}
}

func (c *Config) validate() error {
	invalid := func(format string, args ...any) error { return proto.Errorf(proto.CodeValidation, format, args...) }
	if _, err := schedule.Zone(c.Timezone); err != nil {
		return invalid("--timezone: %v", err)
	}
	switch unknown := c.Features.Without(proto.SupportedFeatures()); {
	case len(unknown) > 0:
		return invalid("--features: %s is not among this version's: %s", unknown, proto.SupportedFeatures())
	case c.SweepInterval <= 0:
		return invalid("--sweep-interval: must be positive, not %s", c.SweepInterval)
	case c.RecoveryWait < 0:
		return invalid("--recovery-wait: must be positive, not %s", c.RecoveryWait)
	case c.Limits.Connections < 0:
		return invalid("--max-connections: must be positive, not %d", c.Limits.Connections)
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return invalid("--tls-cert and --tls-key must be given together")
	case c.ClusterListen == "" && c.ClusterAdvertise+c.ClusterName != "":
		return invalid("--cluster-advertise and --cluster-name need --cluster-listen")
	case c.ClusterName != "" && proto.CheckMachineName("", c.ClusterName) != nil:
		return proto.CheckMachineName("--cluster-name", c.ClusterName)
	default:
		return c.Backups.Validate(c.Timezone)
	}
}

func (c *Config) maxSpokeConnections() int {
	return connectionsPerSpoke * cmp.Or(c.Limits.Connections, httplimit.DefaultConnections)
}

func (c *Config) signalNewProject(change fold.Change) {
	if change.Type == proto.ProjectCreated {
		select {
		case c.NewProjects <- struct{}{}:
		default:
		}
	}
}

// Run serves until ctx ends, and then finishes the requests in progress.
func Run(ctx context.Context, cfg Config) error {
	if err := cfg.validate(); err != nil {
		return err
	}
	return cfg.Home.Locked(func() error { return run(ctx, cfg) })
}
