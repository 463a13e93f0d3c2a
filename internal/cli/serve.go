package cli

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/httplimit"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

func (a *app) daemonCommands() []*cobra.Command {
	return []*cobra.Command{
		a.serveCommand(), a.runnerCommand(),
		a.command("status", "Describe the daemon", 0, 0, a.onDaemon(func(c *client.Client, _ []string) error {
			status, err := c.Status(a.ctx)
			if err != nil {
				return err
			}
			return a.show(status, func(p page) {
				p.field("Version", status.Version)
				p.field("Instance", status.InstanceUID)
				p.field("Features", status.Features)
				p.field("Time zone", status.Timezone)
				p.field("Clock", status.Now)
				p.field("Started", status.StartedAt)
				drawBackups(p, status.Backup)
				drawWebhooks(p, status.Webhooks)
			})
		})),
		a.command("whoami", "Say who writes, and with which token", 0, 0, a.onDaemon(a.whoami)),
		a.versionCommand(),
	}
}

func (a *app) whoami(c *client.Client, _ []string) error {
	identity, err := c.Whoami(a.ctx)
	if err != nil {
		return err
	}
	actor, token := a.actor(), "the owner's"
	if t := identity.Token; t != nil {
		actor, token = t.Actor, fmt.Sprintf("%s (%s)", t.ID, t.Role)
	}
	return a.show(struct {
		Actor string `json:"actor"`
		proto.Identity
	}{actor, identity}, func(p page) {
		p.field("Actor", actor)
		p.field("Token", token)
	})
}

func (a *app) serveCommand() *cobra.Command {
	cfg := daemon.Config{Version: thisBuild().Version}
	var features, level string
	var offset time.Duration
	cmd := a.command("serve", "Run the daemon", 0, 0, func([]string) (err error) {
		if cfg.Home, err = home(); err != nil {
			return err
		}
		if err := cfg.Home.Settle(); err != nil {
			return err
		}
		if cfg.Settings, err = a.applyConfig(cfg.Home.Path(daemon.ConfigFile)); err != nil {
			return err
		}
		if cfg.Webhooks, err = readWebhooks(cfg.Home, cfg.Settings); err != nil {
			return err
		}
		if cfg.Logger, err = a.logger(level); err != nil {
			return err
		}
		cfg.Features = proto.ParseFeatures(features)
		cfg.Now = func() time.Time { return time.Now().Add(offset) }
		if offset != 0 && cfg.Backups.Dir != "" {
			cfg.Logger.Warn("backups are made, named and rotated by the shifted clock; rehearse with another --backup-dir")
		}
		return daemon.Run(a.ctx, cfg)
	})
	cmd.Long = "Run the daemon, with its state in KATA_HOME (default ~/.kata). config.toml there may hold any of these flags."
	flags := cmd.Flags()
	flags.StringVar(&cfg.Listen, "listen", "127.0.0.1:7477", "address of the HTTP API")
	flags.StringVar(&cfg.TLSCert, "tls-cert", "", "PEM certificate chain, to serve HTTPS")
	flags.StringVar(&cfg.TLSKey, "tls-key", "", "PEM key of --tls-cert")
	flags.IntVar(&cfg.Limits.Connections, "max-connections", httplimit.DefaultConnections, "how many connections the API takes at once, and how many the embedded broker")
	flags.StringVar(&cfg.NATSListen, "nats-listen", "127.0.0.1:7422", "address on which a hub serves its spokes")
	flags.StringVar(&cfg.NATSAdvertise, "nats-advertise", "", "HOST:PORT that join codes give, if not --nats-listen")
	flags.StringVar(&cfg.NATS.URL, "nats-url", "", "use this existing NATS deployment instead of an embedded broker; commas separate servers")
	flags.StringVar(&cfg.NATS.CredentialsFile, "nats-creds", "", "NATS credentials file for an existing deployment")
	flags.StringVar(&cfg.NATS.CAFile, "nats-ca", "", "PEM authorities to trust for an existing deployment")
	flags.StringVar(&cfg.Timezone, "timezone", "UTC", "default IANA zone of issue dates")
	flags.DurationVar(&cfg.SweepInterval, "sweep-interval", 30*time.Second, "longest time between checks for due work")
	flags.DurationVar(&cfg.HoldDelivery, "hold-delivery", 0, "deliver nothing for this long after the start, so that spokes can first heal a restored hub")
	flags.StringVar(&features, "features", proto.SupportedFeatures().String(), "features to support; hold some back during a rolling upgrade")
	flags.DurationVar(&offset, "clock-offset", 0, "shift the daemon's clock, to rehearse downtime or skew")
	flags.StringVar(&cfg.Backups.Dir, "backup-dir", "", "make backups in this directory, best on another disk")
	flags.StringVar(&cfg.Backups.Schedule, "backup-schedule", "@daily", "when to make them: a cron expression, in --timezone")
	flags.IntVar(&cfg.Backups.Keep, "backup-keep", 7, "how many to keep")
	flags.BoolVar(&cfg.Backups.WithoutKeys, "backup-without-keys", false, "leave the federation key out of them")
	flags.BoolVar(&cfg.Backups.WithoutConfig, "backup-without-config", false, "leave these settings out of them")
	flags.StringVar(&level, "log-level", "info", "debug, info, warn or error")
	return cmd
}

func flagName(setting string) string { return strings.ReplaceAll(strings.ToLower(setting), "_", "-") }

// applyConfig sets the flags that the command line left alone. It returns a
// config that has the command line's flags in it too.
func (a *app) applyConfig(path string) (string, error) {
	var inFile map[string]any
	if _, err := a.readTOML(path, &inFile); err != nil {
		return "", err
	}
	settings := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(inFile)) {
		if flagName(key) == "webhooks" {
			settings["webhooks"] = inFile[key]
			continue
		}
		flag := a.cmd.LocalFlags().Lookup(flagName(key))
		if flag == nil {
			return "", invalid("%s: %q is not a flag of `kata serve`", path, key)
		}
		value := fmt.Sprint(inFile[key])
		if _, list := inFile[key].([]any); list {
			value = strings.ReplaceAll(strings.Trim(value, "[]"), " ", ",")
		}
		if settings[flag.Name] = inFile[key]; flag.Changed {
			continue
		}
		if err := flag.Value.Set(value); err != nil {
			return "", invalid("%s: %s: %v", path, key, err)
		}
	}
	a.cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			settings[flag.Name] = flag.Value.String()
		}
	})
	// These are for one start, and must not follow a backup.
	delete(settings, "clock-offset")
	delete(settings, "hold-delivery")
	if dir, _ := settings["backup-dir"].(string); dir != "" {
		settings["backup-dir"], _ = filepath.Abs(dir)
	}
	data, err := toml.Marshal(settings)
	return string(data), err
}

func drawBackups(p page, s *proto.BackupStatus) {
	if s == nil {
		p.field("Backups", "none; start the daemon with --backup-dir")
		return
	}
	p.field("Backups", fmt.Sprintf("%s, keeping %d", s.Schedule, s.Keep))
	p.field("Last backup", cmp.Or(strings.TrimSpace(text(s.LastSuccessAt)+" "+s.LastFile), "none yet"))
	p.field("Backup failed", s.LastError)
	p.field("Next backup", s.NextAt)
}
