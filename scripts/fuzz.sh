#!/bin/sh
# Runs each fuzz target in turn. One that fails leaves its input in the package's testdata/fuzz, where go test finds it.
# Usage: fuzz.sh [SECONDS_EACH [NAME_PATTERN]]; FUZZ_WORKERS sets the processes (default 1).
set -eu

cd "$(dirname "$0")/.."
go=${GO:-go} seconds=${1:-10} pattern=${2:-.}
targets=$(find . -name '*_test.go' -exec grep -H '^func Fuzz' {} + | sed 's|/[^/]*:func \([A-Za-z0-9_]*\).*|:\1|' | sort | grep -E "$pattern") || {
	echo "no fuzz target matches $pattern" >&2
	exit 2
}
status=0
for target in $targets; do
	name=${target#*:}
	# By default the go command spends up to a minute on shrinking each input that covers something new.
	if output=$("$go" test "${target%:*}" -run '^$' -fuzz "^$name\$" -fuzztime "${seconds}s" -fuzzminimizetime 20x -parallel "${FUZZ_WORKERS:-1}" 2>&1); then
		echo "ok   $target, $(echo "$output" | sed -n 's/.*execs: \([0-9]*\).*/\1/p' | tail -n 1) inputs"
	else
		printf 'FAIL %s\n%s\n' "$target" "$output"
		status=1
	fi
done
exit $status
