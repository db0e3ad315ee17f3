#!/usr/bin/env bash
# Fails if systemd has any remark on the unit, or rates its exposure above 2.0 of 10.
set -euo pipefail
dir=$(mktemp -d)
trap 'rm -r "$dir"' EXIT

# systemd insists that the program exists.
sed 's|/usr/local/bin/allot|/bin/true|' "$1" >"$dir/allot.service"
remarks=$(systemd-analyze verify --recursive-errors=no "$dir/allot.service" 2>&1 || echo "it is invalid")
[ -z "$remarks" ] || { echo "$1: $remarks" >&2; exit 1; }
systemd-analyze security --offline=true --threshold=20 --no-pager "$dir/allot.service" | tail -n 1
