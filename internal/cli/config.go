package cli

import (
	"bytes"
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

	"github.com/katacron/katacron/internal/alert/notify"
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
		settings[flag.Name] = inFile[key]
		if flag.Changed {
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

// readWebhooks reads the webhooks, which are the only part of the daemon's settings without a flag.
func readWebhooks(h home.Dir, settings string) ([]notify.Config, error) {
	var all map[string]any
	var config struct {
		Webhooks []notify.Config `toml:"webhooks"`
	}
	if err := toml.Unmarshal([]byte(settings), &all); err != nil || all["webhooks"] == nil {
		return nil, err
	}
	only, err := toml.Marshal(map[string]any{"webhooks": all["webhooks"]})
	if err == nil {
		err = toml.NewDecoder(strings.NewReader(string(only))).DisallowUnknownFields().Decode(&config)
	}
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		key := strings.Join(unknown.Errors[0].Key(), ".")
		return nil, invalid("%s: %s is not a setting", h.Path(home.ConfigFile), key)
	} else if err != nil {
		return nil, invalid("%s: each webhook is a [[webhooks]] table, "+
			"whose projects and for are lists and the rest text",
			h.Path(home.ConfigFile))
	}
	for i, c := range config.Webhooks {
		if c.SecretFile != "" && !filepath.IsAbs(c.SecretFile) {
			config.Webhooks[i].SecretFile = h.Path(c.SecretFile)
		}
	}
	return config.Webhooks, nil
}
