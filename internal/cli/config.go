package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/pflag"

	"github.com/katacron/katacron/backup/place"
	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

// strictly has readTOML refuse a key that its struct has no field for.
type strictly struct{ into any }

// parseTOML reports whether there is such a file. If not, it returns an empty one.
func (a *app) parseTOML(path string) (_ *textio.TOML, found bool, err error) {
	var data []byte
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		found = true
		if data, err = a.readUpTo(path, proto.MaxRequestBytes, "a config"); err != nil {
			return nil, true, err
		}
	}
	file, err := textio.ParseTOML(path, data)
	return file, found, err
}

// readTOML reports whether there is such a file.
func (a *app) readTOML(path string, into any) (bool, error) {
	file, found, err := a.parseTOML(path)
	if err != nil || !found {
		return found, err
	}
	s, strict := into.(strictly)
	if strict {
		into = s.into
	}
	if checkedLater, ok := into.(interface{ SetFile(*textio.TOML) }); ok {
		checkedLater.SetFile(file)
	}
	return true, file.Decode(into, strict)
}

// misplacedSettings says where the settings of `kata up` go that are not the daemon's.
var misplacedSettings = map[string]string{
	"join":         "a join code is a secret, and this file goes into backups; set " + joinCodeVariable,
	"name":         "set label in " + runnerConfigFile,
	"tag":          "use the table [tags] in " + runnerConfigFile,
	"tags":         "use the table [tags] in " + runnerConfigFile,
	"share-output": "set share_output in " + runnerConfigFile,
}

// readServeConfig reads the daemon's config, and checks its keys and its channels.
func (f *serveFlags) readServeConfig(path string) (*textio.TOML, error) {
	file, _, err := f.parseTOML(path)
	if err != nil {
		return nil, err
	}
	seen := map[string]string{}
	for _, key := range file.Keys() {
		if !isChannels(key) && f.flags.Lookup(flagName(key)) == nil {
			err := file.Errorf(key, "%.200q is not a flag of `kata serve`", key)
			if hint := misplacedSettings[flagName(key)]; hint != "" {
				return nil, proto.AsError(err).WithHint("%s", hint)
			}
			return nil, err
		}
		if first := seen[flagName(key)]; first != "" {
			return nil, file.Repeated(key, first)
		}
		seen[flagName(key)] = key
	}
	channels, err := channelsIn(*file)
	if err == nil {
		// The daemon does this again, but knows no lines.
		_, err = channel.New(channels, filepath.Dir(path))
		err = file.Blame(err)
	}
	return file, err
}

func channelsIn(file textio.TOML) (channels channel.Config, err error) {
	file.Values = maps.Clone(file.Values)
	maps.DeleteFunc(file.Values, func(key string, _ any) bool { return !isChannels(key) })
	err = file.Decode(&channels, true)
	return channels, err
}

func flagName(setting string) string { return strings.ReplaceAll(strings.ToLower(setting), "_", "-") }

// applyConfig sets the flags that the command line left alone. It returns a
// config that has the command line's flags in it too.
func (f *serveFlags) applyConfig(path string) (string, error) {
	file, err := f.readServeConfig(path)
	if err != nil {
		return "", err
	}
	settings := map[string]any{}
	for _, key := range file.Keys() {
		settings[flagName(key)] = file.Values[key]
		if flag := f.flags.Lookup(flagName(key)); flag != nil && !flag.Changed {
			if err := setFlag(flag, file, key); err != nil {
				return "", err
			}
		}
	}
	f.flags.VisitAll(func(flag *pflag.Flag) {
		if !flag.Changed {
			return
		}
		settings[flag.Name] = flag.Value.String()
		if repeatable, ok := flag.Value.(pflag.SliceValue); ok {
			settings[flag.Name] = repeatable.GetSlice()
		}
	})
	// These are for one start, and must not follow a backup.
	delete(settings, "clock-offset")
	delete(settings, "hold-delivery")
	if dir, _ := settings["backup-dir"].(string); dir != "" {
		settings["backup-dir"], _ = place.Absolute(dir)
	}
	data, err := toml.Marshal(settings)
	return string(data), err
}

// flagValues says what a flag of each type takes, where that is not any text.
var flagValues = map[string]string{
	"bool":     "true or false",
	"int":      "a whole number",
	"duration": `a duration in quotes, such as "30s" or "1h30m"`,
}

// commaLists are the flags that take several values with commas between them.
var commaLists = []string{"features", "nats-url"}

// setFlag gives a flag a setting's value.
func setFlag(flag *pflag.Flag, file *textio.TOML, key string) (err error) {
	value, want := file.Values[key], cmp.Or(flagValues[flag.Value.Type()], "text in quotes")
	list, isList := value.([]any)
	if !isList {
		list = []any{value}
	}
	items := make([]string, len(list))
	for i, item := range list {
		// Anything but text would reach a flag that takes text in another spelling than the file's.
		if _, isText := item.(string); !isText && flagValues[flag.Value.Type()] == "" {
			return file.Mismatch(key, want, item)
		}
		items[i] = fmt.Sprint(item)
	}
	repeatable, repeats := flag.Value.(pflag.SliceValue)
	switch {
	case repeats:
		err = repeatable.Replace(items)
	case len(items) > 1 && !slices.Contains(commaLists, flag.Name):
		return file.Mismatch(key, want, value)
	default:
		err = flag.Value.Set(strings.Join(items, ","))
	}
	if text, isText := value.(string); err != nil && isText {
		return file.Errorf(key, "%s: must be %s, not %.40q", key, want, text)
	} else if err != nil {
		return file.Mismatch(key, want, value)
	}
	return nil
}

// homeSetting returns the text that the home's config gives a flag of serve, if there is a home and it does.
func (a *app) homeSetting(flag string) (string, error) {
	h, err := homeDir()
	if err != nil {
		return "", nil // without a home there is no config
	}
	file, _, err := a.parseTOML(h.Path(home.ConfigFile))
	if err != nil {
		return "", err
	}
	for _, key := range file.Keys() {
		if flagName(key) == flag {
			flags := pflag.NewFlagSet("", pflag.ContinueOnError)
			value := flags.String(flag, "", "")
			err := setFlag(flags.Lookup(flag), file, key)
			return *value, err
		}
	}
	return "", nil
}

// isChannels reports whether a setting lists channels, which are the only settings without a flag.
func isChannels(key string) bool { return flagName(key) == "webhooks" || flagName(key) == "mail" }

// reloadChannels returns the settings with the channels that the config file has now.
func (f *serveFlags) reloadChannels(path, settings string) (daemon.Reloadable, error) {
	file, err := f.readServeConfig(path)
	if err != nil {
		return daemon.Reloadable{}, err
	}
	next := map[string]any{}
	if err := toml.Unmarshal([]byte(settings), &next); err != nil {
		return daemon.Reloadable{}, err
	}
	maps.DeleteFunc(next, func(key string, _ any) bool { return isChannels(key) })
	for key, value := range file.Values {
		if isChannels(key) {
			next[flagName(key)] = value
		}
	}
	data, err := toml.Marshal(next)
	if err != nil {
		return daemon.Reloadable{}, err
	}
	return withChannels(path, string(data))
}

// withChannels reads the channels in the settings.
func withChannels(path, settings string) (daemon.Reloadable, error) {
	config := daemon.Reloadable{Settings: settings}
	file, err := textio.ParseTOML(path, []byte(settings))
	if err == nil {
		config.Channels, err = channelsIn(*file)
	}
	return config, err
}
