# The .deb and .rpm packages. dist.sh copies this directory, adds kata, doc/ and units/, and runs nfpm there.
name: kata
version: ${PACKAGE_VERSION}
version_schema: none
release: "1"
arch: ${PACKAGE_ARCH}
section: admin
maintainer: katacron
description: |-
  Cron for fleets
  katacron runs scheduled jobs on many machines, records every run, and raises
  an alert when one fails or is missed. Installing it starts no service.
mtime: 2000-01-01T00:00:00Z

contents:
  - {src: kata, dst: /usr/bin/kata}
  - {src: doc, dst: /usr/share/doc/kata, type: tree}
  - {src: units/*.service, dst: /usr/lib/systemd/system/}
  - {src: kata.preset, dst: /usr/lib/systemd/system-preset/80-kata.preset}
  - {dst: /usr/share/kata, type: dir}
  - {src: kata-up.env, dst: /usr/share/kata/kata-up.env}

scripts:
  postinstall: postinstall.sh
  preremove: preremove.sh
  postremove: postremove.sh

# The units reload with kill(1). Alerts and functions reach HTTPS addresses with the system's authorities.
overrides:
  deb:
    depends: [passwd, procps]
    recommends: [ca-certificates]
  rpm:
    depends: [/bin/sh, /usr/bin/kill]
    recommends: [ca-certificates]

rpm:
  buildhost: localhost
  requires:
    post: [/usr/sbin/useradd]
