package daemon

import (
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/pelletier/go-toml/v2"

	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/internal/daemon/cluster"
	"github.com/katacron/katacron/proto"
)

// Some settings are the hub's rather than a machine's. A member that has none in one of these groups uses another
// member's, since alerts or backups would otherwise stop, with nobody told, for as long as it leads.
const (
	channelsGroup = "channels"
	backupsGroup  = "--backup-dir"
	timezoneGroup = "--timezone"
	natsGroup     = "--nats-url"
)

// groupOf returns the group of a key in config.toml, or "".
func groupOf(key string) string {
	switch key {
	case "webhooks", "mail":
		return channelsGroup
	case "timezone":
		return timezoneGroup
	case "nats-url", "nats-creds", "nats-ca", "nats-cert", "nats-key":
		return natsGroup
	}
	if strings.HasPrefix(key, "backup-") || key == "s3-endpoint" {
		return backupsGroup
	}
	return ""
}

// sharedGroup is one group as the members have it.
type sharedGroup[T any] struct {
	Value T `json:"value"`
	// Text is the same as a config.toml has it, for the backups.
	Text string `json:"text"`
}

// sharedSettings returns the groups that a daemon has of its own.
func sharedSettings(cfg *Config, own Reloadable) (cluster.Settings, error) {
	if cfg.ClusterListen == "" {
		return nil, nil
	}
	channels, err := own.Channels.Portable(string(cfg.Home))
	if err != nil {
		return nil, err
	}
	keys := map[string]any{}
	failures := []error{toml.Unmarshal([]byte(own.Settings), &keys)}
	shared := cluster.Settings{}
	share := func(group string, isSet bool, value any) {
		if !isSet {
			return
		}
		ofGroup := maps.Clone(keys)
		maps.DeleteFunc(ofGroup, func(key string, _ any) bool { return groupOf(key) != group })
		text, textErr := toml.Marshal(ofGroup)
		shared[group], err = proto.Encode(sharedGroup[any]{value, string(text)})
		failures = append(failures, textErr, err)
	}
	share(channelsGroup, hasChannels(channels), channels)
	share(backupsGroup, cfg.Backups.Dir != "", cfg.Backups)
	share(timezoneGroup, cfg.Timezone != "" && cfg.Timezone != "UTC", cfg.Timezone)
	share(natsGroup, cfg.NATS.URL != "", cfg.NATS)
	return shared, errors.Join(failures...)
}

func hasChannels(config channel.Config) bool { return len(config.Webhooks)+len(config.Mail) > 0 }

// inherit replaces a value with the one in a group, if the group is among those that are inherited.
func inherit[T any](inherited cluster.Settings, group string, value *T) error {
	if inherited[group] == nil {
		return nil
	}
	var shared sharedGroup[T]
	if json.Unmarshal(inherited[group], &shared) != nil {
		// The cause is left out, since it may quote a secret.
		return fmt.Errorf("another member's setting of %s cannot be read; upgrade this member", group)
	}
	*value = shared.Value
	return nil
}

// inheriting returns the config with what it inherits, but for the channels, which can be reloaded.
func (c *Config) inheriting(inherited cluster.Settings) (*Config, error) {
	whole := *c
	return &whole, errors.Join(
		inherit(inherited, backupsGroup, &whole.Backups),
		inherit(inherited, timezoneGroup, &whole.Timezone),
		inherit(inherited, natsGroup, &whole.NATS),
	)
}

// withInheritedText returns the text of a config.toml that has the inherited groups too.
func withInheritedText(own string, inherited cluster.Settings) string {
	keys := map[string]any{}
	if len(inherited) == 0 || toml.Unmarshal([]byte(own), &keys) != nil {
		return own
	}
	for group, data := range inherited {
		var shared sharedGroup[any]
		ofGroup := map[string]any{}
		if json.Unmarshal(data, &shared) == nil && toml.Unmarshal([]byte(shared.Text), &ofGroup) == nil {
			maps.DeleteFunc(keys, func(key string, _ any) bool { return groupOf(key) == group })
			maps.Copy(keys, ofGroup)
		}
	}
	text, err := toml.Marshal(keys)
	if err != nil {
		return own
	}
	return string(text)
}
