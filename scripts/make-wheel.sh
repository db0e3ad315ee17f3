#!/usr/bin/env bash
# Makes the Python wheel, and puts a binary of `allot` into it with the libraries that it takes from .deps/.
#
#   make-wheel.sh BINARY FOLDER [MATURIN'S FLAGS...]
set -euo pipefail
cd "$(dirname "$0")/.."
binary=$1 folder=$2
PATH=$PWD/.deps/wheel/bin:$PATH

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
maturin build --manifest-path src/python/Cargo.toml --locked --auditwheel skip --compatibility linux \
    --out "$scratch" "${@:3}"
wheel unpack --dest "$scratch/unpacked" "$scratch"/*.whl >/dev/null
package=$(echo "$scratch"/unpacked/*/allot)

mkdir "$package/_bin"
cp "$binary" "$package/_bin/allot"
ldd "$binary" | sed -n 's/.* => \(.*\/\.deps\/.*\) (0x.*/\1/p' | xargs --delimiter '\n' --no-run-if-empty cp --target-directory "$package/_bin"
strip --strip-unneeded "$package"/_bin/* "$package"/*.so
# shellcheck disable=SC2016 # The loader expands it.
patchelf --set-rpath '$ORIGIN' "$package"/_bin/*
patchelf --remove-rpath "$package"/*.so

# Of the system it needs only what every manylinux has, but perhaps as new a glibc as the one here.
glibc=$(getconf GNU_LIBC_VERSION | tr -dc 0-9. | tr . _)
sed -i "s/^\(Tag: .*\)-linux_/\1-manylinux_${glibc}_/" "$package"/../*.dist-info/WHEEL
mkdir -p "$folder"
rm -f "$folder"/allot_client-*.whl
wheel pack --dest-dir "$folder" "$package/.."
