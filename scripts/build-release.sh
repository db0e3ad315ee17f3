#!/usr/bin/env bash
# Builds the `allot` of an earlier commit from git history, and prints its path.
set -euo pipefail
cd "$(dirname "$0")/.."

commit=${1:?usage: $0 COMMIT}
work=$(realpath -m "${CARGO_TARGET_DIR:-target}/releases")
if [ ! -x "$work/allot-$commit" ]; then
    if ! git cat-file -e "$commit^{commit}"; then
        echo "This checkout lacks commit $commit. Run \`git fetch --unshallow\`." >&2
        exit 1
    fi
    rm -rf "$work/source"
    mkdir -p "$work/source"
    git archive "$commit" | tar --extract --touch --directory "$work/source"
    # It has a target folder of its own, so that none of it can end up in this version's build.
    cargo build --locked --manifest-path "$work/source/Cargo.toml" --target-dir "$work/target" \
        --workspace --bin allot
    cp "$work/target/debug/allot" "$work/allot-$commit"
fi
echo "$work/allot-$commit"
