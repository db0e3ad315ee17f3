#!/usr/bin/env bash
# Runs the commands of docs/deployment.md as they stand, while scans check their totals.
# tests/cluster/deployment.rs starts it in namespaces of its own, with `allot` on the PATH.
set -euo pipefail
[ $$ = 1 ] || { echo "this is no sandbox" >&2; exit 2; }
checkout=$(cd "$(dirname "$0")/../.." && pwd)
PATH=$checkout/tests/deployment/bin:$PATH:/usr/sbin:/sbin
cp -r "$checkout/cluster-config" .

# bin/ssh gives a host the /etc, /var/lib and /usr/local/bin in its folder here.
export HOSTS=$PWD/hosts
mount -t tmpfs run /run
ip link add lan up type bridge
ip address add 10.78.0.100/24 dev lan
touch names
mount --bind names /etc/hosts

new_machine() {
    local name=$1 number=$2
    ip netns add "$name"
    ip link add "to$number" up master lan type veth peer name eth0 netns "$name"
    ip -n "$name" address add "10.78.0.$number/24" dev eth0
    ip -n "$name" link set eth0 up
    ip -n "$name" link set lo up
    mkdir -p "$HOSTS/$name"/{etc,var/lib,usr/local/bin}
    ln names "$HOSTS/$name/etc/hosts"
    echo "hosts: files" >"$HOSTS/$name/etc/nsswitch.conf"
    # In one write and in place, since every host reads this file.
    local others
    others=$(grep -v " $name$" names || true)
    printf '%s\n10.78.0.%s %s\n' "$others" "$number" "$name" 1<>names
}

follow() {
    local commands
    # shellcheck disable=SC2016 # The backquotes are Markdown.
    commands=$(sed -n "/^## $1/,/^## /p" "$checkout/docs/deployment.md" | sed -n '/^```sh/,/^```$/{/^```/!p}')
    echo "== $1"
    eval "${commands:?}"
}

# Each mark has a bit of its own, so one that is missed or doubled changes the total.
assert_exact() {
    [ "$(allot scan wait "$1" --json | awk -F '"output":"' '{ sum += $2 } END { print sum }')" = 65535 ]
}

scan_until_told() {
    export ALLOT_TLS_DIR=$PWD/certs/replicas
    local round=0 replica workers
    until [ -e stop ]; do
        round=$((round + 1)) workers=()
        allot scan start "q$round" --replicas 2 --task-marks 1 --ref table
        for replica in a b; do
            # shellcheck disable=SC2016
            allot work "q$round" --replica $replica --parts-command 'cat parts' \
                -- sh -c 'echo $((1 << ALLOT_BEGIN))' &
            workers+=($!)
        done
        assert_exact "q$round"
        for worker in "${workers[@]}"; do wait "$worker"; done
        echo "q$round" >>finished
    done
}

scans_go_on() {
    local goal=$(($(wc -l <finished) + 2))
    until [ "$(wc -l <finished)" -ge $goal ]; do
        kill -0 "$scanner"
        sleep 0.05
    done
}

for n in 1 2 3; do new_machine host$n $n; done
follow Install
echo '{"name": "p", "marks": 16, "bytes": 1600}' >parts
touch finished
scan_until_told &
scanner=$!
scans_go_on

echo "lisen = 1" >bad.toml
if cluster-config/deploy.sh host1 bad.toml; then exit 1; fi
cmp cluster-config/node1.toml "$HOSTS/host1/etc/allot/allot.toml"

follow "Upgrade with a way back"
[ "$(allot status | grep -c 'holds at 1')" = 3 ]
follow "Restart, upgrade or renew"
[ "$(cat "$HOSTS"/*/var/lib/log | grep -c 'listening on')" = 9 ]
scans_go_on

# The leader's machine is lost, and its name passes to another IP address.
allot cluster handover 3
ip link delete to3
ip netns pids host3 | xargs kill -KILL
ip netns delete host3
rm -r "$HOSTS/host3"
new_machine host3 4
follow "Replace a lost node"
allot cluster handover 4
scans_go_on

saved=$(tail -n 1 finished)
follow "Back up"
scans_go_on
touch stop
wait "$scanner"

follow "Save a survivor"
follow Restore
assert_exact q1
assert_exact "$saved"
echo "followed the guide, with $(wc -l <finished) exact scans"
