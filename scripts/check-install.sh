#!/usr/bin/env bash
# Installs Allot as a stranger would, outside the checkout: from its packages, and from its last commit.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
crates=(allot-proto allot-transport allot-ledger allot-server allot-client allot-data allot-terminal allot)
version=$(cargo pkgid allot | sed 's/.*[#@]//')

scratch=$(mktemp -d)
# Both installations share it, so that the libraries are compiled once.
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$scratch/target}")
export CARGO_TARGET_DIR

# Cargo does not tell the crates of its clone from those of the checkout, and would mix their builds.
forget_own_crates() {
    cargo clean --quiet --release --manifest-path "$checkout/Cargo.toml" "${crates[@]/#/--package=}"
}
trap 'forget_own_crates; rm -rf "$scratch"' EXIT

check_installed() {
    local allot=$PWD/$1/bin/allot
    if [ -z "${ROCKSDB_LIB_DIR:-}" ] && ldd "$allot" | grep -F -e rocksdb -e "$checkout"; then
        echo "It needs those libraries, and should need only the system's." >&2
        exit 1
    fi
    "$allot" demo
    mkdir "$1/in"
    (
        cd "$1"
        job=(env -i PATH=/usr/bin:/bin "$allot" run words --files 'in/*' --output-dir out -- wc -w)
        echo one two >in/a
        "${job[@]}"
        echo one two three >in/b
        "${job[@]}" 2>&1 | grep '1 done, 1 kept'
        [ "$(cat out/a out/b)" = $'2\n3' ]
    )
}

echo "== Packages"
# The installation below builds them all, which is a stricter check than cargo's own.
cargo package --locked --no-verify "${crates[@]/#/--package=}" --package=allot-sql
cd "$scratch"
from_packages=()
for crate in "${crates[@]}"; do
    tar -xzf "$CARGO_TARGET_DIR/package/$crate-$version.crate"
    [ "$crate" = allot ] || from_packages+=(--config "patch.crates-io.$crate.path='$PWD/$crate-$version'")
done

echo "== Installed from the packages"
# The package's lock file expects the other crates in a registry. This changes only their entries.
cargo update --quiet --workspace --manifest-path "allot-$version/Cargo.toml" "${from_packages[@]}"
cargo install --root from-packages --locked --path "allot-$version" "${from_packages[@]}"
check_installed from-packages

echo "== Installed from git"
forget_own_crates
cargo install --root from-git --locked --git "file://$checkout" allot
check_installed from-git

echo "== The packages with the newest libraries, which an installation without --locked gets"
rm "allot-$version/Cargo.lock"
# A check links nothing, so any folder will do to keep RocksDB from being compiled again.
ROCKSDB_LIB_DIR=/unused cargo check --manifest-path "allot-$version/Cargo.toml" "${from_packages[@]}"

echo "== A client, with no C++ compiler, libclang or protoc"
cargo new --quiet --vcs none client
cp "$checkout/examples/initiator.rs" client/src/main.rs
cat >>client/Cargo.toml <<END
allot-client = "$version"
anyhow = "1"
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
END
mkdir missing
for tool in c++ g++ clang++ protoc cmake; do ln -s "$(type -P false)" "missing/$tool"; done
cd client
PATH=$scratch/missing:$PATH CXX=false PROTOC=false CARGO_TARGET_DIR=target cargo build "${from_packages[@]}"
# A crate that loads libclang would find it whatever the PATH says.
if grep -E '^name = "(clang-sys|bindgen|librocksdb-sys)"' Cargo.lock; then exit 1; fi

echo "All is well."
