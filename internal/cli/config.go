package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/pflag"

	"github.com/katacron/katacron/backup/place"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
)

// strictly has readTOML refuse a key that its struct has no field for.
type strictly struct{ into any }

// readTOML reports whether there is such a file.
func (a *app) readTOML(path string, into any) (bool, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	data, err := a.readUpTo(path, proto.MaxRequestBytes, "a config")
	if err != nil {
		return true, err
	}
	decoder := toml.NewDecoder(bytes.NewReader(data))
	if s, ok := into.(strictly); ok {
		decoder = decoder.DisallowUnknownFields()
		into = s.into
	}
	err = decoder.Decode(into)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		key := strings.Join(unknown.Errors[0].Key(), ".")
		return true, invalid("%s, line %d: %.200s is not a setting", path, line, key)
	} else if at, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := at.Position()
		return true, invalid("%s, line %d: %v", path, line, err)
	} else if err != nil {
		return true, invalid("%s: %v", path, err)
	}
	return true, nil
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
		if isChannels(key) {
			settings[flagName(key)] = inFile[key]
			continue
		}
		flag := a.cmd.LocalFlags().Lookup(flagName(key))
		if flag == nil {
			return "", errNotAFlag(path, key)
		}
		settings[flag.Name] = inFile[key]
		if flag.Changed {
			continue
		}
		if err := setFlag(flag, inFile[key]); err != nil {
			return "", invalid("%s: %s: %v", path, key, err)
		}
	}
	a.cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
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

// setFlag gives a flag a setting's value. A list is one value with commas, unless the flag can be repeated.
func setFlag(flag *pflag.Flag, value any) error {
	list, isList := value.([]any)
	if !isList {
		return flag.Value.Set(fmt.Sprint(value))
	}
	items := make([]string, len(list))
	for i, item := range list {
		items[i] = fmt.Sprint(item)
	}
	if repeatable, ok := flag.Value.(pflag.SliceValue); ok {
		return repeatable.Replace(items)
	}
	return flag.Value.Set(strings.Join(items, ","))
}

// homeSetting returns the text that the home's config gives a flag of serve, if there is a home and it does.
func (a *app) homeSetting(flag string) (string, error) {
	h, err := homeDir()
	if err != nil {
		return "", nil // without a home there is no config
	}
	var settings map[string]any
	if _, err := a.readTOML(h.Path(home.ConfigFile), &settings); err != nil {
		return "", err
	}
	for key, value := range settings {
		if flagName(key) == flag {
			return fmt.Sprint(value), nil
		}
	}
	return "", nil
}

// isChannels reports whether a setting lists channels, which are the only settings without a flag.
func isChannels(key string) bool { return flagName(key) == "webhooks" || flagName(key) == "mail" }

// reloadChannels returns the settings with the channels that the config file has now.
func (a *app) reloadChannels(path, settings string) (daemon.Reloadable, error) {
	var inFile, all map[string]any
	if _, err := a.readTOML(path, &inFile); err != nil {
		return daemon.Reloadable{}, err
	}
	if err := toml.Unmarshal([]byte(settings), &all); err != nil {
		return daemon.Reloadable{}, err
	}
	next := map[string]any{}
	for key, value := range all {
		if !isChannels(key) {
			next[key] = value
		}
	}
	for key, value := range inFile {
		if isChannels(key) {
			next[flagName(key)] = value
		} else if a.cmd.LocalFlags().Lookup(flagName(key)) == nil {
			return daemon.Reloadable{}, errNotAFlag(path, key)
		}
	}
	data, err := toml.Marshal(next)
	if err != nil {
		return daemon.Reloadable{}, err
	}
	return withChannels(path, string(data))
}

func errNotAFlag(path, key string) error {
	return invalid("%s: %q is not a flag of `kata serve`", path, key)
}

// withChannels reads the channels in the settings.
func withChannels(path, settings string) (daemon.Reloadable, error) {
	config := daemon.Reloadable{Settings: settings}
	var all map[string]any
	if err := toml.Unmarshal([]byte(settings), &all); err != nil {
		return config, err
	}
	maps.DeleteFunc(all, func(key string, _ any) bool { return !isChannels(key) })
	only, err := toml.Marshal(all)
	if err == nil {
		err = toml.NewDecoder(bytes.NewReader(only)).DisallowUnknownFields().Decode(&config.Channels)
	}
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		return config, invalid("%s: %s is not a setting", path, strings.Join(unknown.Errors[0].Key(), "."))
	} else if err != nil {
		// The cause is left out, since it may quote a secret.
		return config, invalid("%s: each channel is a [[webhooks]] or [[mail]] table, in which projects, for and to "+
			"are lists, headers is a table of text, port is a number, and the rest is text", path)
	}
	return config, nil
}
