# Each target first installs what it lacks, through scripts/setup.sh.

# Compiling the bundled RocksDB takes about 18 minutes on two cores, for each profile. conda-forge
# has the same version, so that is linked where micromamba is present. `make ROCKSDB=bundled ...`
# compiles it all the same, which gives a binary that needs no RocksDB library at run time.
ROCKSDB ?= $(if $(shell command -v micromamba),conda,bundled)

ifeq ($(ROCKSDB),conda)
export ROCKSDB_LIB_DIR := $(CURDIR)/.deps/rocksdb/lib
# Unlike RUSTFLAGS, this form allows spaces in the path. Its separator is the byte 0x1f.
export CARGO_ENCODED_RUSTFLAGS := $(shell printf '%s\037' $(RUSTFLAGS) -C)link-arg=-Wl,-rpath,$(ROCKSDB_LIB_DIR)
endif

export PATH := $(PATH):/usr/sbin:/sbin:$(CURDIR)/.deps/buf/bin:$(CURDIR)/.deps/debian/usr/bin

RELEASE := $(or $(CARGO_TARGET_DIR),target)/release

BENCHES := $(addprefix bench-,scale soak failover saturation stragglers executor starvation)

.PHONY: build demo test chaos mutants lint bench soak $(BENCHES) setup setup-chaos setup-etcd

build: setup
	cargo build --release --workspace --locked

demo: build
	"$(RELEASE)/allot" demo

test: setup setup-chaos
	@scripts/setup.sh tests
	cargo test --workspace --locked $(ARGS)

chaos: build setup-chaos
	"$(RELEASE)/allot-chaos" run $(ARGS)

mutants: build setup-chaos
	scripts/mutants.sh "$(RELEASE)/allot-chaos" $(ARGS)

bench: build setup-etcd
	"$(RELEASE)/allot-bench" versus $(ARGS)

soak: bench-soak

bench-failover: setup-chaos setup-etcd
bench-saturation: setup-etcd

$(BENCHES): bench-%: build
	"$(RELEASE)/allot-bench" $* $(ARGS)

lint: setup
	@scripts/setup.sh linters
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	shellcheck .ci/run scripts/*.sh cluster-config/*.sh tests/deployment/*.sh tests/deployment/bin/*
	buf lint proto
	promtool check rules cluster-config/alerts.yml
	promtool test rules tests/deployment/alerts.yml
	scripts/check-unit.sh cluster-config/allot.service
	for patch in jepsen-like/mutants/*.patch; do git apply --check "$$patch" || exit; done

setup:
	@scripts/setup.sh $(ROCKSDB)

setup-chaos:
	@scripts/setup.sh chaos

setup-etcd:
	@scripts/setup.sh etcd
