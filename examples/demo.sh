#!/bin/sh
# A hub, five machines and two full replicas on this host, driven through the public CLI alone.
# Usage: demo.sh [path to kata]
set -eu

examples=$(cd "$(dirname "$0")" && pwd)
kata=$(command -v "${1:-kata}")
case $kata in /*) ;; *) kata=$PWD/$kata ;; esac
unset KATA_SERVER KATA_AUTH_TOKEN KATA_TEAMMATE KATA_JOIN_CODE KATA_NAME KATA_TAGS
export KATA_AUTHOR=ops KATA_PROJECT=fleet
work=$(mktemp -d)
cd "$work"
cp -R "$examples"/. .

cleanup() {
	for file in "$work"/*.pid; do
		if [ -f "$file" ]; then kill "$(cat "$file")" 2>/dev/null || true; fi
	done
	wait
	rm -rf "$work"
}
trap cleanup EXIT
trap 'exit 130' INT TERM

step() { printf '\n== %s\n' "$*"; }
fail() { printf 'demo failed: %s\n' "$*" >&2; exit 1; }
same() { { [ -n "$2" ] && [ "$2" = "$3" ]; } || fail "$1: '$2' and '$3' differ"; printf '   ok: %s (%s)\n' "$1" "$2"; }

# quiet NODE ARGS runs kata on a node; on does the same and shows the command.
quiet() { node=$1; shift; KATA_HOME=$work/$node "$kata" "$@"; }
on() { node=$1; shift; printf '%s$ kata %.110s\n' "$node" "$*" >&2; quiet "$node" "$@"; }
# field NAME prints each value of a JSON field on its own line.
field() { grep -o "\"$1\":\"\{0,1\}[^\",}]*" | sed 's/^"[^"]*":"\{0,1\}//'; }
digest() { quiet "$1" verify --json | grep -o '"name":"review","digest":"[^"]*' | field digest; }
cursors() { quiet "$1" federation status --json | grep -o '"push_cursor":[0-9]*,"pull_cursor":[0-9]*'; }
run_events() { quiet "$1" events --limit 0 --json | grep -o '"type":"cron.run.observed","uid":"[^"]*' | sed 's/.*"//' | xargs; }

# await WHAT COMMAND... tries a command until it succeeds.
await() {
	what=$1; shift
	tries=0
	until "$@"; do
		tries=$((tries + 1))
		[ $tries -lt 600 ] || fail "gave up waiting until $what: $(tail -n 5 ./*.log)"
		sleep 0.05
	done
}
# lists N PATTERN ARGS... reports whether the hub's answer to a command holds a pattern so many times.
lists() { n=$1 pattern=$2; shift 2; [ "$(quiet hub "$@" --json | grep -o "$pattern" | wc -l)" -eq "$n" ]; }

start() {
	node=$1; shift
	printf '%s$ kata serve %s\n' "$node" "$*"
	KATA_HOME=$work/$node "$kata" serve --listen 127.0.0.1:0 --nats-listen 127.0.0.1:0 "$@" 2>"$node.log" &
	echo $! >"$node.pid"
	await "$node has started" test -f "$node/daemon.json"
}
stop() { pid=$(cat "$1.pid"); rm "$1.pid"; kill "$pid"; wait "$pid"; echo "$1 stopped"; }

step "1. A hub starts, and five machines join it with one code"
start hub
on hub projects create fleet
code=$(on hub machine invite --json | field code)
machines='db-1 db-2 web-1 web-2 web-3'
for name in $machines; do
	printf '%s$ kata up --join CODE --name %s --tag role=%s\n' "$name" "$name" "${name%-*}"
	KATA_HOME=$work/$name "$kata" up --join "$code" --name "$name" --tag "role=${name%-*}" --listen 127.0.0.1:0 2>"$name.log" &
	echo $! >"$name.pid"
done
await "all five are online" lists 5 '"state":"online"' machine list
on hub machine list

step "2. A job runs on the database machines only, and fails on one"
# shellcheck disable=SC2016 # the job's shell expands it
vacuum='[ "$KATA_MACHINE" != db-2 ] || { echo "vacuum: no space left on $KATA_MACHINE" >&2; exit 3; }'
same "machines that match" "$(on hub cron job add vacuum --manual --placement each --on role=db -- "$vacuum" | field matching_machines)" 2
on hub cron job trigger vacuum >/dev/null
await "both have run it" lists 2 '"ended_at"' cron run list
same "where it ran" "$(quiet hub cron run list | field executor_label | sort | xargs)" "db-1 db-2"

step "3. The hub shows why, also when that machine is gone"
failed=$(on hub cron run list --status failed | field uid)
same "its output" "$(on hub cron run logs "$failed")" "vacuum: no space left on db-2"
await "the alert is open" lists 1 '"cause":"failing"' alerts
on hub alerts
for name in $machines; do
	stop "$name"
	quiet hub machine remove "$name" >/dev/null
done
same "what the hub has kept" "$(on hub cron run logs "$failed")" "vacuum: no space left on db-2"

step "4. Two full replicas join another project"
export KATA_PROJECT=review
start east
start west
on hub projects create review
for spoke in east west; do
	code=$(on hub federation invite $spoke --json | field code)
	echo "$code" | on $spoke federation join - | grep State
done

step "5. The hub takes two jobs and a workflow, and a spoke pulls them"
parent=$(on hub create "Keep the service healthy" --json | field short_id)
on hub cron job create --file weekday-review.json | field name
on hub cron workflow create --file review-then-test.json | field name
on hub cron job create --parent "$parent" --file monthly-service-review.json | field name
on east federation sync | grep State
same "jobs on east" "$(quiet east cron job list | field name | xargs)" "Weekday review Monthly service review"

step "6. The hub stops, and east goes on recording runs"
stop hub
on east cron run observe --job "Weekday review" --status succeeded --message "No risks" | field status
on east cron run observe --job "Weekday review" --status failed --message "Checkout failed" | field status
if on east federation sync; then fail "sync passed without a hub"; fi
same "events waiting on east" "$(quiet east federation status --json | field pending)" 2

step "7. The hub returns 62 days on, and delivers what it missed"
start hub --clock-offset 1488h
on hub inbox --for ops --wait 20s | tee inbox.txt
[ "$(grep -c 'Recurring work due' inbox.txt)" -ge 2 ] || fail "the missed children are not in the inbox"

step "8. East's runs reach the hub as they were first written"
on east federation sync | grep -E 'State|Pending'
same "event UIDs" "$(run_events hub)" "$(run_events east)"
same "origin" "$(quiet hub events --limit 0 --json | field origin_instance_uid | grep -c "$(quiet east status --json | field instance_uid)") events from east" "2 events from east"

step "9. A runner on east takes a job that the hub triggers"
echo 'east$ kata runner --config runner.toml --job disk-usage'
KATA_HOME=$work/east "$kata" runner --config runner.toml --job disk-usage 2>runner.log &
echo $! >runner.pid
on hub cron job add disk-usage --manual --checkout main-repo -- du -s . | field name
on hub cron job trigger disk-usage | field type
await "the job has run" lists 1 '"ended_at"' cron run list --job disk-usage
on east runner status
stop runner
on east runner logs "$(quiet east cron run list --job disk-usage | field uid)"
quiet east federation sync >/dev/null
same "the run on the hub" "$(quiet hub cron run list --job disk-usage | field status) on $(quiet hub cron run list --job disk-usage | field executor_label)" "succeeded on edge-1"

step "10. West holds the same state"
on west federation sync | grep State
same "digest" "$(digest west)" "$(digest hub)"

step "11. Without cron_notify_children_v1, west is refused and its cursors stay"
stop west
on hub comment "$parent" "West must not get this yet"
start west --features cron_v1,cron_extended_v1
before=$(cursors west)
if on west federation sync; then fail "a spoke that lacks a feature was let in"; fi
same "cursors" "$(cursors west)" "$before"
[ "$(digest west)" != "$(digest hub)" ] || fail "west got events while it was refused"

step "12. A backup restores it all into an empty home"
on hub export --output backup.jsonl
on restored import --input backup.jsonl
same "digest" "$(digest restored)" "$(digest hub)"

step "Done"
