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

export PATH := $(PATH):/usr/sbin:/sbin:$(CURDIR)/.deps/buf/bin:$(CURDIR)/.deps/minio-server/bin:$(CURDIR)/.deps/debian/usr/bin

RELEASE := $(or $(CARGO_TARGET_DIR),target)/release

LAST_RELEASE := 6100e53

PYTHON := .deps/python/bin/python

WITHOUT_SQL := --exclude allot-sql --exclude allot-bench-sql

BENCHES := $(addprefix bench-,jobs objects scale soak failover saturation overload footprint stragglers executor starvation)

.PHONY: build build-allot build-tools demo sql-demo clickhouse test upgrade-test chaos mutants lint check-install
.PHONY: bench bench-sql soak $(BENCHES)
.PHONY: setup setup-chaos setup-etcd setup-minio setup-overload setup-parallel setup-python

build: setup
	cargo build --release --workspace --locked

# Neither of these builds DataFusion. Both pick the same features, and so compile nothing twice.
build-allot: setup
	cargo build --release --workspace $(WITHOUT_SQL) --bin allot --locked

build-tools: setup
	cargo build --release --workspace $(WITHOUT_SQL) --locked

demo: build-allot
	"$(RELEASE)/allot" demo

sql-demo: build setup-python
	PATH="$$(realpath "$(RELEASE)"):$$PATH" $(PYTHON) -B examples/sql/sql_demo.py

clickhouse: build-allot setup-python
	PATH="$$(realpath "$(RELEASE)"):$$PATH" $(PYTHON) -B examples/clickhouse/demo.py

test: setup setup-chaos setup-minio setup-python
	@scripts/setup.sh tests
	cargo test --workspace --locked $(ARGS)

upgrade-test: setup
	release=$$(scripts/build-release.sh $(LAST_RELEASE)) && \
	ALLOT_RELEASE="$$release" cargo test --workspace --locked --test cluster -- --ignored release::

chaos: build-tools setup-chaos
	"$(RELEASE)/allot-chaos" run $(ARGS)

mutants: build-tools setup-chaos
	scripts/mutants.sh "$(RELEASE)/allot-chaos" $(ARGS)

bench: build-tools setup-etcd
	"$(RELEASE)/allot-bench" versus $(ARGS)

soak: bench-soak

bench-failover: setup-chaos setup-etcd
bench-saturation: setup-etcd
bench-overload: setup-overload
bench-jobs: setup-parallel
bench-objects: setup-minio

$(BENCHES): bench-%: build-tools
	"$(RELEASE)/allot-bench" $* $(ARGS)

bench-sql: build setup-chaos setup-python
	@scripts/setup.sh ballista
	PATH="$$(realpath "$(RELEASE)"):$$PATH" PYTHONPATH=examples/sql unshare --map-root-user --net $(PYTHON) -B benches/sql/bench.py $(ARGS)

lint: setup setup-python
	@scripts/setup.sh linters
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	shellcheck .ci/run scripts/*.sh cluster-config/*.sh tests/deployment/*.sh tests/deployment/bin/*
	buf lint proto
	cd examples && ../$(PYTHON) -m ruff check . ../benches ../tests && ../$(PYTHON) -m ruff format --check . ../benches ../tests
	mkdir -p .deps/stubs
	$(PYTHON) -m grpc_tools.protoc -I proto --pyi_out=.deps/stubs --grpc_python_out=.deps/stubs proto/allot/v1/*.proto
	cd examples && ../$(PYTHON) -m mypy
	promtool check rules cluster-config/alerts.yml
	promtool test rules tests/deployment/alerts.yml
	scripts/check-unit.sh cluster-config/allot.service
	for patch in jepsen-like/mutants/*.patch; do git apply --check "$$patch" || exit; done

check-install: setup
	scripts/check-install.sh

setup:
	@scripts/setup.sh $(ROCKSDB)

setup-chaos:
	@scripts/setup.sh chaos

setup-etcd:
	@scripts/setup.sh etcd

setup-minio:
	@scripts/setup.sh minio

setup-overload:
	@scripts/setup.sh overload

setup-parallel:
	@scripts/setup.sh parallel

setup-python:
	@scripts/setup.sh python
