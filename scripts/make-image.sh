#!/usr/bin/env bash
# Builds the image allot:latest from a static binary, runs it, and saves it as an archive that
# `docker load` and `podman load` take.
#
#   make-image.sh BINARY ARCHIVE
set -euo pipefail
cd "$(dirname "$0")/.."
binary=$1 archive=$2
umask 022

scratch=$(mktemp -d)
# These need neither a daemon nor an overlay file system, and leave the user's own images alone.
export BUILDAH_ISOLATION=chroot
buildah=(buildah --storage-driver vfs --root "$scratch/storage" --runroot "$scratch/run")
trap '"${buildah[@]}" rm --all >/dev/null; "${buildah[@]}" rmi --all >/dev/null; rm -rf "$scratch"' EXIT

root=$scratch/context/root
mkdir -p "$root"/{etc/ssl/certs,tmp,usr/local/bin,usr/share/doc/allot,var/lib} "$scratch/context/volume/allot"
chmod 1777 "$root/tmp"
strip -o "$root/usr/local/bin/allot" "$binary"
# A static glibc has these two built in, and would look for a library for any other.
echo "hosts: files dns" >"$root/etc/nsswitch.conf"
# For object stores. This machine's own bundle could hold private CAs too.
cat /usr/share/ca-certificates/mozilla/*.crt >"$root/etc/ssl/certs/ca-certificates.crt"
scripts/gather-licences.sh "$root/usr/share/doc/allot"

"${buildah[@]}" build --quiet --file Containerfile --tag allot "$scratch/context" >/dev/null
container=$("${buildah[@]}" from --pull-never allot)
"${buildah[@]}" run "$container" -- allot demo

mkdir -p "$(dirname "$archive")"
rm -f "$archive"
"${buildah[@]}" push --quiet allot "docker-archive:$archive:allot:latest"
echo "The image allot:latest is in $archive ($(du -h "$archive" | cut -f1))."
