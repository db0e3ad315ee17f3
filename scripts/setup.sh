#!/usr/bin/env bash
# Installs what the build lacks, saying so first. Where it may not, it prints the command to run.
#
#   setup.sh bundled    compilers and libclang
#   setup.sh conda      the same, and RocksDB from conda-forge into .deps/
#   setup.sh chaos      nftables and iproute2
#   setup.sh tests      curl and Chromium
#   setup.sh linters    ShellCheck, buf, Helm, promtool and systemd-analyze
#   setup.sh image      Buildah, and the CA roots that go into the image
#   setup.sh containers bubblewrap, dnsmasq and socat, and Kubernetes, Helm and Compose into .deps/
#   setup.sh etcd       etcd
#   setup.sh overload   curl and strace
#   setup.sh parallel   GNU parallel
#   setup.sh minio      MinIO, an S3 server, from conda-forge into .deps/
#   setup.sh python     the packages of examples/requirements.txt, into .deps/
#   setup.sh wheel      maturin and the tools that repack its wheel, into .deps/
#   setup.sh ballista, setup.sh python-peers    the benchmarks' peers, into .deps/
set -euo pipefail
cd "$(dirname "$0")/.."

# It must be the version that librocksdb-sys bundles, whose headers the bindings are made from.
rocksdb_version=$(sed -n '/name = "librocksdb-sys"/{n;s/.*+\(.*\)"/\1/p;}' Cargo.lock)

has() { command -v "$1" >/dev/null; }

stop() {
    printf '%s Run this, and then make again:\n\n    %s\n\n' "$1" "$2" >&2
    exit 1
}

has_libclang() {
    [ -n "${LIBCLANG_PATH:-}" ] && return
    local library
    for library in /usr/lib/llvm*/lib/libclang.so /usr/lib{,64}/libclang.so \
        "$(xcode-select -p 2>/dev/null)"/{,Toolchains/*/}usr/lib/libclang.dylib; do
        [ -e "$library" ] && return
    done
    return 1
}

# Takes what is missing in words, then its packages for apt-get, dnf and pacman.
install_packages() {
    local command
    if has apt-get; then
        command="apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $2"
    elif has dnf; then
        command="dnf install -y $3"
    elif has pacman; then
        command="pacman -S --needed --noconfirm $4"
    elif has xcode-select && [ "$1" != ShellCheck ]; then
        stop "The build needs $1." "xcode-select --install"
    else
        echo "The build needs $1. Install that, and run make again." >&2
        exit 1
    fi
    if [ "$(id -u)" = 0 ]; then
        echo "Installing $1: $command" >&2
        sh -c "$command"
    elif sudo -n true 2>/dev/null; then
        echo "Installing $1, with sudo: $command" >&2
        sudo sh -c "$command"
    else
        stop "The build needs $1, which only root can install." "sudo sh -c '$command'"
    fi
}

install_from_conda() {
    local name=$1 version=$2
    compgen -G ".deps/$name/conda-meta/$name-$version-*.json" >/dev/null && return
    echo "Installing $name $version from conda-forge into .deps/$name" >&2
    micromamba create --yes --quiet --prefix "$PWD/.deps/$name" --override-channels \
        --channel conda-forge "$name=$version"
}

install_helm() {
    has micromamba || has helm || stop "This needs Helm, or micromamba to fetch it." \
        "conda install --channel conda-forge micromamba"
    if has micromamba; then install_from_conda kubernetes-helm 4.2.0; fi
}

install_from_pypi() {
    local folder=.deps/$1 requirements=$2 what=$3
    cmp -s "$requirements" "$folder/requirements.txt" && return
    python3 -c 'import ensurepip' 2>/dev/null || install_packages Python python3-venv python3 python
    if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
        echo "This needs Python 3.10 or later as the python3 on the PATH." >&2
        exit 1
    fi
    echo "Installing $what into $folder" >&2
    python3 -m venv --clear "$folder"
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check -r "$requirements"
    cp "$requirements" "$folder/requirements.txt"
}

# Installing a server's package would also start that server.
unpack_from_debian() {
    local program=$1 package=$2
    has "$program" && return
    if ! has apt-get; then
        echo "This needs $program on the PATH. Install that, and run make again." >&2
        exit 1
    fi
    apt-cache show "$package" >/dev/null 2>&1 || install_packages "the list of packages" "" "" ""
    echo "Unpacking Debian's $package into .deps/debian" >&2
    mkdir -p .deps/debian
    (cd .deps && apt-get download -qq "$package" && dpkg -x "$package"_*.deb debian && rm "$package"_*.deb)
}

case "${1:-}" in
bundled | conda)
    has cargo || stop "The build needs Rust." "curl --proto '=https' -sSf https://sh.rustup.rs | sh"
    if ! has c++ || ! has_libclang; then
        install_packages "a C++ compiler and libclang" "g++ libclang-dev" "gcc-c++ clang-devel" "gcc clang"
    fi
    if [ "$1" = conda ]; then
        install_from_conda rocksdb "$rocksdb_version"
    elif ! compgen -G "${CARGO_TARGET_DIR:-target}/*/build/librocksdb-sys-*/out/librocksdb.a" >/dev/null; then
        echo "Compiling RocksDB, which takes about 18 minutes on two cores. With micromamba on" >&2
        echo "the PATH, make downloads it instead." >&2
    fi
    ;;
chaos)
    if ! has nft || ! has ip; then
        install_packages "nftables and iproute2" "nftables iproute2" "nftables iproute" "nftables iproute2"
    fi
    ;;
tests)
    has curl || install_packages curl curl curl curl
    has "${CHROMIUM:-chromium}" || install_packages Chromium "--no-install-recommends chromium" chromium chromium
    ;;
etcd)
    has curl || install_packages curl curl curl curl
    unpack_from_debian etcd etcd-server
    ;;
image)
    # Earlier versions of glibc load a library to look up a name, even in a static program.
    if ! has dpkg || ! dpkg --compare-versions "$(getconf GNU_LIBC_VERSION | cut -d ' ' -f 2)" ge 2.34; then
        echo "The image takes its C library, CA roots and licence texts from this machine, which must run" >&2
        echo "Debian 12, Ubuntu 22.04 or later." >&2
        exit 1
    fi
    has buildah || install_packages Buildah "--no-install-recommends buildah uidmap" "" ""
    [ -d /usr/share/ca-certificates/mozilla ] || install_packages "CA roots" ca-certificates "" ""
    ;;
containers)
    if ! has bwrap || ! has dnsmasq || ! has socat; then
        install_packages "bubblewrap, dnsmasq and socat" "bubblewrap dnsmasq-base socat" "" ""
    fi
    has micromamba || stop "This needs micromamba, to fetch Kubernetes." \
        "conda install --channel conda-forge micromamba"
    install_helm
    install_from_conda kubernetes-client 1.34.3
    install_from_conda kubernetes-server 1.34.3
    install_from_conda docker-compose 5.5.1
    ;;
overload)
    has curl || install_packages curl curl curl curl
    has strace || install_packages strace strace strace strace
    ;;
parallel)
    unpack_from_debian parallel parallel
    ;;
minio)
    has minio && exit
    has micromamba || stop "This needs MinIO's server, or micromamba to fetch it." \
        "conda install --channel conda-forge micromamba"
    install_from_conda minio-server 2025.01.20.14.49.07
    ;;
python)
    install_from_pypi python examples/requirements.txt \
        "ClickHouse, Delta, DuckDB, Iceberg, gRPC, pytest and linters for Python (about 1.5 GB)"
    ;;
python-peers)
    install_from_pypi python-peers benches/python/requirements.txt "Ray and Dask"
    ;;
wheel)
    install_from_pypi wheel src/python/build-requirements.txt "maturin, patchelf and wheel"
    ;;
ballista)
    [ -x .deps/ballista/python ] && exit
    echo "Installing Ballista into .deps/ballista" >&2
    .deps/python/bin/python -m pip install --quiet --disable-pip-version-check --target .deps/ballista --only-binary :all: \
        --platform "manylinux_2_39_$(uname -m)" --platform "manylinux_2_28_$(uname -m)" ballista==54.1.0
    python=("$(realpath .deps/python/bin/python)")
    # Its wheel needs glibc 2.39, and building it takes longer than the benchmark.
    if ! printf '%s\n' "glibc 2.39" "$(getconf GNU_LIBC_VERSION)" | sort --check=quiet --version-sort; then
        has micromamba || stop "Ballista needs glibc 2.39, or micromamba to fetch it." \
            "conda install --channel conda-forge micromamba"
        install_from_conda sysroot_linux-64 2.39
        libraries=$PWD/.deps/sysroot_linux-64/x86_64-conda-linux-gnu/sysroot/lib64
        python=("$libraries/ld-linux-x86-64.so.2" --library-path "$libraries:/usr/lib/x86_64-linux-gnu:/usr/lib64" "${python[@]}")
    fi
    printf '#!/bin/bash\nPYTHONPATH=%q exec %s -B "$@"\n' "$PWD/.deps/ballista" "${python[*]@Q}" >.deps/ballista/python
    chmod +x .deps/ballista/python
    ;;
linters)
    has systemd-analyze || install_packages systemd-analyze systemd systemd systemd
    unpack_from_debian promtool "$(apt-cache show promtool >/dev/null 2>&1 && echo promtool || echo prometheus)"
    has shellcheck || install_packages ShellCheck shellcheck ShellCheck shellcheck
    install_helm
    if ! has buf; then
        has micromamba || stop "Linting the .proto files needs buf." "npm install -g @bufbuild/buf"
        install_from_conda buf 1.66.0
    fi
    ;;
*)
    echo "usage: $0 bundled|conda|chaos|tests|linters|image|containers|etcd|overload|parallel|minio|python|wheel|ballista|python-peers" >&2
    exit 2
    ;;
esac
