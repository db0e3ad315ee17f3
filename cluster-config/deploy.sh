#!/usr/bin/env bash
# Puts a coordinator on a host, and starts or restarts it. The data directory is left as it is.
#
# It copies the `allot` on your PATH, the node's file, the unit, and the folder certs/HOST.
# If they fail `allot serve --check` there, the host keeps what it had.
# The user on the host must be root, or have sudo without a password.
set -euo pipefail

if [ $# != 2 ]; then
    echo "usage: $0 [USER@]HOST NODE_FILE" >&2
    exit 2
fi
destination=$1 node_file=$2

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
install -D "$(which allot)" "$stage/usr/local/bin/allot"
install -D -m 644 "$node_file" "$stage/etc/allot/allot.toml"
install -D -m 644 -t "$stage/etc/systemd/system" "$(dirname "$0")/allot.service"
install -D -m 600 -t "$stage/etc/allot/tls" "certs/${destination#*@}"/{ca.crt,tls.crt,tls.key}

# Naming only files keeps tar from changing the modes of the host's folders.
(cd "$stage" && find . -type f | tar -cf - -T -) | ssh -- "$destination" '
    set -e
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    umask 022
    # Not in /tmp, where programs may be forbidden to run.
    new=$($sudo mktemp -d /usr/local/bin/.allot.XXXXXX)
    trap "$sudo rm -r $new" EXIT
    $sudo tee "$new/files.tar" >/dev/null
    $sudo tar -xpof "$new/files.tar" -C "$new"
    $sudo "$new/usr/local/bin/allot" serve --check --config "$new/etc/allot/allot.toml" --tls-dir "$new/etc/allot/tls"
    $sudo tar -xpof "$new/files.tar" -C /
    $sudo systemctl enable --quiet allot
    $sudo systemctl daemon-reload
    $sudo systemctl restart allot'
