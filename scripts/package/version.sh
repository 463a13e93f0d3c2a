#!/bin/sh
# Prints a Go module version in a form that dpkg and rpm both accept, and order as Go does.
# Usage: version.sh VERSION
set -eu

# Both sort a tilde before anything, even the end, which makes it the mark of a pre-release. A commit after v1.2.0 is
# v1.2.1-0.TIME-HASH, and gets two, since rpm would sort its 0 after the letters of v1.2.1-rc.1.
echo "$1" | sed -e 's/^devel$/0~devel/' -e 's/^v//' -e 's/^\([0-9.]*\)-0\./\1~~/' -e 's/^\([0-9.]*\)-/\1~/' -e 's/-/./g'
