#!/bin/sh
# dpkg passes "configure" and the version before, if there was one. rpm passes the number of installed versions.
set -eu

case $1 in
configure) upgrade=${2:+yes} ;;
1) upgrade= ;;
[0-9]*) upgrade=yes ;;
*) exit 0 ;;
esac

getent group kata >/dev/null || groupadd --system kata
getent passwd kata >/dev/null || useradd --system --gid kata --home-dir /var/lib/kata --shell /usr/sbin/nologin kata
[ -e /var/lib/kata ] || install -d -o kata -g kata -m 0700 /var/lib/kata

# The package does not own this file, so no upgrade replaces it or asks about it, and it can be written beforehand.
environment=/etc/kata/kata-up.env
[ -e $environment ] || install -D -m 0600 /usr/share/kata/kata-up.env $environment
if [ -z "$upgrade" ]; then
	chown root:root $environment
	chmod 0600 $environment
fi

if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	# Only a service that is running is restarted, and its runs go on. Debian's wrapper obeys policy-rc.d.
	if [ -n "$upgrade" ]; then
		control=$(command -v deb-systemd-invoke || echo systemctl)
		"$control" try-restart kata.service kata-runner.service kata-up.service || true
	fi
fi
