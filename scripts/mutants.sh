#!/usr/bin/env bash
# Plants each bug of jepsen-like/mutants/ in a copy of the source, and runs the harness or the
# simulation on it.
#
#   mutants.sh ALLOT_CHAOS [--every-fault] [--seeds N] [--jobs N] [--time TIME] [NAME...]
#   mutants.sh --simulation [--seeds N] [NAME...]
#
# By default it makes the faults that the patch names, seed after seed, until the checker that the
# patch names objects. With --every-fault it runs all the seeds with all faults, and prints a table
# of how many caught each bug. The simulation runs its seeds from 1 on, until any checker objects.
# All but --every-fault fail if a bug is never caught.
set -euo pipefail

usage() {
    sed -n 's/^#   /usage: /p' "$0" >&2
    exit 2
}

[ $# -gt 0 ] || usage
mode=hunt seeds='' time='' jobs=3 names=()
if [ "$1" = --simulation ]; then mode=simulate; else chaos=$(realpath "$1"); fi
shift
while [ $# -gt 0 ]; do
    case $1 in
    --every-fault) mode=tally ;;
    --seeds) seeds=${2:-} && shift ;;
    --jobs) jobs=${2:-} && shift ;;
    --time) time=${2:-} && shift ;;
    -*) usage ;;
    *) names+=("$1") ;;
    esac
    shift || usage
done
case $mode in
hunt) : "${seeds:=10}" "${time:=20s}" ;;
simulate) : "${seeds:=1500}" ;;
tally) : "${seeds:=6}" "${time:=1m}" ;;
esac
[[ $seeds =~ ^[1-9][0-9]*$ && $jobs =~ ^[1-9][0-9]*$ ]] || usage

cd "$(dirname "$0")/.."
work=$(realpath -m "${CARGO_TARGET_DIR:-target}/mutants")
mutants=$PWD/jepsen-like/mutants
fitting() {
    if [ $mode = simulate ]; then grep -L '^Simulation: no' "$@"; else grep -l '^Faults: ' "$@"; fi
}
[ ${#names[@]} -gt 0 ] || mapfile -t names < <(fitting "$mutants"/*.patch | sed 's|.*/||; s|\.patch$||')

list_files() { git -C "$1" ls-files -z --cached --others --exclude-standard; }

# Only files that differ are written, so that cargo rebuilds no more than it must.
refresh_copy() {
    local file
    git init --quiet "$work/source"
    while IFS= read -r -d '' file; do
        [ -e "$file" ] || rm "$work/source/$file"
    done < <(list_files "$work/source")
    while IFS= read -r -d '' file; do
        if [ -f "$file" ] && ! cmp -s "$file" "$work/source/$file"; then
            install -D "$file" "$work/source/$file"
        fi
    done < <(list_files .)
}

# The copy has a target folder of its own, so that no planted bug can end up in a real build.
build() {
    echo "$1: building" >&2
    git apply "$mutants/$1.patch"
    # With assertions off, as in a release, it is the checkers that must find the bug.
    if [ $mode = simulate ]; then
        CARGO_PROFILE_RELEASE_INCREMENTAL=true cargo build --quiet --locked --target-dir "$work/target" \
            --release --workspace --exclude allot-python --exclude allot-sql --exclude allot-bench-sql --bin allot-sim
    else
        CARGO_PROFILE_DEV_DEBUG_ASSERTIONS=false cargo build --quiet --locked --target-dir "$work/target"
    fi
    git apply --reverse "$mutants/$1.patch"
}

header_of() { sed -n "s/^$2: //p" "$mutants/$1.patch"; }

# Leaves the harness's verdicts in $work/output. With none at all, the harness could not run.
play() {
    local name=$1 workload
    shift
    workload=$(header_of "$name" Workload)
    "$chaos" run --time "$time" --allot "$work/target/debug/allot" --out "$work/runs/$name" \
        --workload "${workload:-all}" "$@" >"$work/output" || grep -q '^seed ' "$work/output" || exit 2
}

count() { grep -c "$1" "$work/output" || true; }

# Prints the seed that shows a violation, and what the checkers say of it.
hunt() {
    local name=$1 seed
    for seed in $(seq "$seeds"); do
        play "$name" --seed "$seed" --faults "$(header_of "$name" Faults)"
        if grep -q "^  $(header_of "$name" Checker) at " "$work/output"; then
            echo "$name: caught by seed $seed"
            grep '^  [a-z]* at ' "$work/output"
            return
        fi
    done
    echo "$name: NOT CAUGHT by $seeds seeds"
    return 1
}

# Prints the first seed that shows a violation, and what the checkers say of it.
simulate() {
    "$work/target/release/allot-sim" --runs "$seeds" --out "$work/runs/$1" >"$work/output" || true
    if ! grep -q "To replay it: make sim" "$work/output"; then
        echo "$1: NOT CAUGHT by $seeds seeds"
        return 1
    fi
    sed -n "s/^seed \([0-9]*\): violated.*/$1: caught by seed \1/p; /^  [a-z]* at /p" "$work/output"
}

# Prints one row of the table.
tally() {
    local name=$1 checker caught judged
    checker=$(header_of "$name" Checker)
    play "$name" --runs "$seeds" --jobs "$jobs"
    caught=$(count "^  $checker at ") judged=$(count '^seed ')
    echo "| \`$name\` | \`$checker\` | $caught of $judged | $(count '^seed .*: violated') of $judged |"
}

refresh_copy
cd "$work/source"
if [ $mode = tally ]; then
    printf '%s\n' '| Bug | Checker | Seeds caught by it | By any checker |' '|---|---|---|---|'
fi
missed=0
for name in "${names[@]}"; do
    build "$name"
    case $mode in
    hunt) hunt "$name" || missed=1 ;;
    simulate) simulate "$name" || missed=1 ;;
    tally) tally "$name" ;;
    esac
done
exit "$missed"
