#!/bin/sh
# dpkg passes "remove", and rpm 0, unless this is an upgrade. An upgrade stops nothing.
set -eu

case $1 in
remove | 0) ;;
*) exit 0 ;;
esac

if [ -d /run/systemd/system ]; then
	# This waits for the drain.
	systemctl stop kata.service kata-runner.service kata-up.service || true
fi
if command -v systemctl >/dev/null; then
	systemctl --no-reload disable kata.service kata-runner.service kata-up.service || true
fi
