#!/usr/bin/env bash
# Installs Allot as a stranger would, outside the checkout: from its packages, and from its last commit.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
crates=(allot-proto allot-transport allot-ledger allot-server allot-client allot-data allot-terminal allot)
version=$(cargo pkgid allot | sed 's/.*[#@]//')

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Both installations share it, so that the libraries are compiled once.
export CARGO_TARGET_DIR=$scratch/target

echo "== Packages"
# The installation below builds them all, which is a stricter check than cargo's own.
cargo package --locked --no-verify "${crates[@]/#/--package=}" --package=allot-sql
cd "$scratch"
from_packages=()
for crate in "${crates[@]}"; do
    tar -xzf "target/package/$crate-$version.crate"
    [ "$crate" = allot ] || from_packages+=(--config "patch.crates-io.$crate.path='$PWD/$crate-$version'")
done

echo "== Installed from the packages"
cargo install --root from-packages --path "allot-$version" "${from_packages[@]}"
from-packages/bin/allot demo

echo "== Installed from git"
cargo install --root from-git --locked --git "file://$checkout" allot
from-git/bin/allot demo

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
