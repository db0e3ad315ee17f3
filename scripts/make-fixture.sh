#!/usr/bin/env bash
# Writes two data directories and a backup with the `allot` on the PATH, for tests/cluster/upgrades.rs.
# Run it once for each new format, and never again for one that is released.
set -euo pipefail
mkdir "${1:?usage: $0 tests/formats/N}"
cd "$1"

export ALLOT_ENDPOINTS=127.255.0.1:17401,127.255.0.1:17402,127.255.0.1:17403
trap 'jobs -p | xargs -r kill' EXIT
for id in 1 2 3; do
    allot serve --id $id --listen 127.255.0.1:1740$id --data-dir data$id --snapshot-entries 25 &
done
until allot cluster init; do sleep 0.1; done

parts='{"name": "p", "marks": 6, "bytes": 600}'
start() { allot scan start "$1" --replicas 1 --task-marks 1 --retention 30d --stall-timeout 30d "${@:2}"; }
work() { allot work "$1" --replica a --parts - -- sh -c "$2" <<<"$parts"; }
start "done" --spec "a spec"
# shellcheck disable=SC2016
work "done" 'printf $ALLOT_BEGIN'
allot storage quota cold --ref-quota 7
allot move cold --note "a note" --label mover -- false || true
start unfinished
# The third task stops its worker.
# shellcheck disable=SC2016
work unfinished 'echo >>runs; [ $(wc -l <runs) -lt 3 ] || { sleep 1; kill $PPID; sleep 9; }' || true
allot backup save backup
allot status --wait 10s

# This leaves a write-ahead log too.
jobs -p | xargs kill -KILL
trap - EXIT
wait
rm -r runs data3 data[12]/db/{LOG*,LOCK,OPTIONS-*}
