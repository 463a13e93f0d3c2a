package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/internal/runner/outbox"
)

// A daemon that is up drains the spool within seconds.
const staleSpool = 5 * time.Minute

// checkHome looks at this machine's home, which a client of a remote daemon may have for its spool alone.
func (d *doctor) checkHome(daemonUp bool) {
	h, err := homeDir()
	if err == nil {
		_, err = os.ReadDir(string(h))
	}
	switch {
	case err == nil:
		d.checkDisk(h)
		d.checkPermissions(h)
		d.checkSpool(outbox.In(string(h)), daemonUp)
	case !errors.Is(err, fs.ErrNotExist) && h != "":
		d.add("permissions", verdictFail, "run kata as the home's owner, or set KATA_HOME", "%v", err)
	}
	for _, name := range []string{"disk", "permissions", "spool"} {
		d.addIfAbsent(name, verdictSkipped, "there is no home here to look at")
	}
}

func (d *doctor) checkDisk(h home.Dir) {
	room, err := h.Room()
	if err != nil {
		d.add("disk", verdictFail, "", "%s: %v", h, err)
		return
	}
	status := verdictOK
	switch {
	case room.Free < home.MinFreeBytes:
		status = verdictFail
	case room.Free < room.Wanted():
		status = verdictWarn
	}
	d.add("disk", status, "make room: a backup, a restore or a compaction needs up to the database's size again",
		"%d MiB are free in %s, and the database there has %.1f MiB", room.Free>>20, h, float64(room.Database)/(1<<20))
}

func (d *doctor) checkPermissions(h home.Dir) {
	info, err := os.Stat(string(h))
	if err != nil {
		d.add("permissions", verdictFail, "", "%v", err)
		return
	}
	owner := info.Sys().(*syscall.Stat_t).Uid
	for _, file := range []struct {
		path string
		want fs.FileMode
		// harmful are the bits that give away a secret or control, and not just a file's name or a setting.
		harmful fs.FileMode
	}{
		{string(h), 0o700, 0o022},
		{string(outbox.In(string(h))), 0o700, 0o022},
		{h.Path(home.DatabaseFile), 0o600, 0o066},
		{h.Path("owner.token"), 0o600, 0o066},
		{h.Path(home.KeyFile), 0o600, 0o066},
		{h.Path("daemon.json"), 0o600, 0o022},
		{h.Path(home.ConfigFile), 0o600, 0o022},
		{h.Path("runner.toml"), 0o600, 0o022},
	} {
		info, err := os.Stat(file.path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			d.add("permissions", verdictFail, "run kata as the home's owner", "%v", err)
			continue
		}
		fix := func(command string, to string) string {
			return "`" + shellCommand([]string{command, to, file.path}) + "`"
		}
		chmod := fix("chmod", fmt.Sprintf("%o", file.want))
		switch mode, uid := info.Mode().Perm(), info.Sys().(*syscall.Stat_t).Uid; {
		case uid != owner && mode&0o044 == 0:
			d.add("permissions", verdictFail, fix("chown", fmt.Sprint(owner)),
				"%s belongs to user %d, and is closed to the home's owner", file.path, uid)
		case mode&file.harmful != 0:
			d.add("permissions", verdictFail, chmod, "%s is open to other users, with mode %04o", file.path, mode)
		case mode&file.want != file.want && (info.IsDir() || file.path == h.Path(home.DatabaseFile) || mode&0o400 == 0):
			d.add("permissions", verdictFail, chmod, "%s is closed to its owner, with mode %04o", file.path, mode)
		case mode&0o077 != 0 && info.IsDir():
			d.add("permissions", verdictWarn, chmod, "other users can look into %s, with mode %04o", file.path, mode)
		}
	}
	d.addIfAbsent("permissions", verdictOK, "%s and its secrets are private", h)
}

func (d *doctor) checkSpool(dir outbox.Dir, daemonUp bool) {
	waiting, err := dir.Waiting()
	refused, refusedErr := dir.Refused().Waiting()
	if err := errors.Join(err, refusedErr); err != nil {
		d.add("spool", verdictFail, "", "%v", err)
	}
	if len(waiting) > 0 {
		status, since := verdictWarn, time.Now()
		if info, err := os.Stat(waiting[0]); err == nil {
			since = info.ModTime()
		}
		if daemonUp && time.Since(since) > staleSpool {
			status = verdictFail
		}
		const fix = "the home's daemon takes its own once it runs; " +
			"those for KATA_SERVER go with the next `kata cron wrap` that reaches it"
		d.add("spool", status, fix,
			"%s waiting in %s, since %s", count(len(waiting), "record"), dir, text(since))
	}
	if n := len(refused); n > 0 {
		d.add("spool", verdictFail, "mend the cause and move them back into "+string(dir)+", or delete them",
			"%s set aside in %s; the latest because %s", count(n, "record"), dir.Refused(), outbox.Reason(refused[n-1]))
	}
	d.addIfAbsent("spool", verdictOK, "no run is waiting to be reported")
}
