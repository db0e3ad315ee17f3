#!/usr/bin/env bash
# Copies the licences of all that a static `allot` has in it, and of the image's CA roots, into a folder.
set -euo pipefail
folder=$(realpath "${1:?usage: $0 FOLDER}")
cd "$(dirname "$0")/.."

# The crates of this checkout have a path after their version, and so are left out.
cargo tree --locked --package allot --edges normal,no-proc-macro --prefix none --format '{p}: {l}' |
    sed -n 's/ (\*)$//; /^[^ ]* v[^ ]*: /p' | sort -u >"$folder/crates.txt"
while read -r name version _; do
    version=${version#v}
    sources=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${version%:}")
    mkdir -p "$folder/crates/$name"
    # The search goes deep for the sake of bundled C and C++, such as RocksDB.
    (cd "${sources[0]}" && find . -type f -regextype egrep \
        -iregex '.*/((un)?licen[cs]e|copying|copyright|notice)[^/]*' ! -name '*.rs' \
        -exec cp --parents --no-preserve=mode --target-directory "$folder/crates/$name" {} +)
done <"$folder/crates.txt"

cp "$(rustc --print sysroot)/share/doc/rust/COPYRIGHT-library.html" "$folder/rust.html"
mkdir "$folder/debian"
for package in libc6 libstdc++6 ca-certificates; do
    cp "/usr/share/doc/$package/copyright" "$folder/debian/$package"
done
# The files above refer to these, and some crates name theirs without bringing its text.
cp /usr/share/common-licenses/{Apache-2.0,GPL-3,LGPL-2.1,MPL-2.0} "$folder/debian"
dpkg-query --show libc6 libstdc++6 ca-certificates >"$folder/debian/versions.txt"
