#!/usr/bin/env bash
# Plants each bug of jepsen-like/mutants/ in a copy of the source, and runs the harness on it with
# the faults that the patch names, until the checker that it names objects. Fails if one never does.
#
#   mutants.sh ALLOT_CHAOS [NAME...]
set -euo pipefail
chaos=$(realpath "$1")
shift
cd "$(dirname "$0")/.."

seeds=10
work=$(realpath -m "${CARGO_TARGET_DIR:-target}/mutants")
mutants=$PWD/jepsen-like/mutants

# The copy has a target folder of its own, so that no planted bug can end up in a real build.
rm -rf "$work/source"
mkdir -p "$work/source"
git ls-files -z --cached --others --exclude-standard | tar -c --null -T - | tar -xm -C "$work/source"
cd "$work/source"
git init --quiet

# Prints the seed that shows a violation, and what the checkers say of it.
hunt() {
    local name=$1 seed checker faults
    checker=$(sed -n 's/^Checker: //p' "$mutants/$name.patch")
    faults=$(sed -n 's/^Faults: //p' "$mutants/$name.patch")
    for seed in $(seq "$seeds"); do
        "$chaos" run --seed "$seed" --time 20s --faults "$faults" --allot "$work/target/debug/allot" \
            --out "$work/runs/$name" >"$work/output" || true
        if grep -q "^  $checker at " "$work/output"; then
            echo "$name: caught by seed $seed"
            grep '^  [a-z]* at ' "$work/output"
            return
        fi
    done
    echo "$name: NOT CAUGHT by $seeds seeds"
    return 1
}

[ $# -gt 0 ] || mapfile -t all < <(basename -a -s .patch "$mutants"/*.patch)
missed=0
for name in "$@" "${all[@]}"; do
    echo "$name: building" >&2
    git apply "$mutants/$name.patch"
    # With assertions off, as in a release, it is the harness that must find the bug.
    CARGO_PROFILE_DEV_DEBUG_ASSERTIONS=false cargo build --quiet --locked --target-dir "$work/target"
    git apply --reverse "$mutants/$name.patch"
    hunt "$name" || missed=1
done
exit "$missed"
