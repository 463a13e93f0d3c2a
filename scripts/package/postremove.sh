#!/bin/sh
# /var/lib/kata and its user always stay. Only dpkg's purge deletes the file that holds the join code.
set -eu

if [ "$1" = purge ]; then
	rm -f /etc/kata/kata-up.env
	rmdir /etc/kata 2>/dev/null || true
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
