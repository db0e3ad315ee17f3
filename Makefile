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

TARGET := $(or $(CARGO_TARGET_DIR),target)
RELEASE := $(TARGET)/release

# What links the bundled RocksDB whatever ROCKSDB says is built here, so that it is compiled once.
BUNDLED := env -u ROCKSDB_LIB_DIR -u CARGO_ENCODED_RUSTFLAGS CARGO_TARGET_DIR="$(TARGET)/bundled"
IMAGE := $(TARGET)/allot-image.tar

LAST_RELEASE := 6100e53

PYTHON := .deps/python/bin/python

# maturin builds the Python module.
CRATES := --workspace --exclude allot-python
WITHOUT_SQL := --exclude allot-sql --exclude allot-bench-sql

INSTALL_WHEEL := $(PYTHON) -m pip install --quiet --disable-pip-version-check --force-reinstall --no-index

BENCHES := $(addprefix bench-,jobs objects scale soak failover saturation overload footprint stragglers executor starvation)

.PHONY: build build-allot build-tools wheel test-wheel demo sql-demo clickhouse test test-rust test-python upgrade-test chaos mutants sim sim-mutants lint check-install
.PHONY: static image test-containers
.PHONY: bench bench-python bench-sql soak $(BENCHES)
.PHONY: setup setup-chaos setup-etcd setup-minio setup-overload setup-parallel setup-python setup-wheel

build: setup
	cargo build --release $(CRATES) --locked

# Neither of these builds DataFusion. Both pick the same features, and so compile nothing twice.
build-allot: setup
	cargo build --release $(CRATES) $(WITHOUT_SQL) --bin allot --locked

build-tools: setup
	cargo build --release $(CRATES) $(WITHOUT_SQL) --locked

wheel: build-allot setup-wheel
	scripts/make-wheel.sh "$(RELEASE)/allot" "$(TARGET)/wheels" --release

# The flag is for the last step alone. In RUSTFLAGS it would have every library compiled again.
static:
	@$(BUNDLED) scripts/setup.sh bundled
	$(BUNDLED) cargo rustc --release --locked --bin allot -- -C target-feature=+crt-static
	install -D "$(TARGET)/bundled/release/allot" "$(TARGET)/static/allot"

image:
	@scripts/setup.sh image
	@$(MAKE) --no-print-directory static
	scripts/make-image.sh "$(TARGET)/static/allot" "$(IMAGE)"

demo: build-allot
	"$(RELEASE)/allot" demo

sql-demo: build setup-python
	PATH="$$(realpath "$(RELEASE)"):$$PATH" $(PYTHON) -B examples/sql/sql_demo.py

clickhouse: wheel setup-python
	$(INSTALL_WHEEL) "$(TARGET)"/wheels/*.whl
	PATH="$$(realpath "$(RELEASE)"):$$PATH" $(PYTHON) -B examples/clickhouse/demo.py

test: test-rust $(if $(ARGS),,test-python)

test-rust: test-wheel setup-chaos
	@scripts/setup.sh tests
	cargo test $(CRATES) --locked $(ARGS)

test-python: test-wheel
	ALLOT_WHEELS="$$(realpath "$(TARGET)/debug/wheels")" $(PYTHON) -B -m pytest tests/python $(ARGS)

# A wheel of the unoptimised code, with the binary that the other tests run.
test-wheel: setup setup-minio setup-python setup-wheel
	cargo test $(CRATES) --locked --no-run --quiet
	scripts/make-wheel.sh "$(TARGET)/debug/allot" "$(TARGET)/debug/wheels"
	$(INSTALL_WHEEL) "$(TARGET)"/debug/wheels/*.whl

test-containers: image setup-chaos setup-etcd setup-python
	@scripts/setup.sh containers
	PATH="$$(printf '%s:' "$$PWD"/.deps/kubernetes-*/bin "$$PWD/.deps/docker-compose/bin")$$PATH" ALLOT_IMAGE="$$(realpath "$(IMAGE)")" \
	unshare --map-root-user --net --mount-proc --pid --kill-child $(PYTHON) -B -m pytest tests/deployment/containers $(ARGS)

upgrade-test: setup
	release=$$(scripts/build-release.sh $(LAST_RELEASE)) && \
	ALLOT_RELEASE="$$release" cargo test $(CRATES) --locked --test cluster -- --ignored release::

chaos: build-tools setup-chaos
	"$(RELEASE)/allot-chaos" run $(ARGS)

mutants: build-tools setup-chaos
	scripts/mutants.sh "$(RELEASE)/allot-chaos" $(ARGS)

sim: setup
	cargo build --release $(CRATES) $(WITHOUT_SQL) --bin allot-sim --locked
	"$(RELEASE)/allot-sim" $(ARGS)

sim-mutants: setup
	scripts/mutants.sh --simulation $(ARGS)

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

bench-python: wheel setup-chaos
	@scripts/setup.sh python-peers
	.deps/python-peers/bin/python -m pip install --quiet --disable-pip-version-check --force-reinstall --no-index "$(TARGET)"/wheels/*.whl
	unshare --map-root-user --net .deps/python-peers/bin/python -B benches/python/versus.py $(ARGS)

bench-sql: build setup-chaos setup-python
	@scripts/setup.sh ballista
	PATH="$$(realpath "$(RELEASE)"):$$PATH" PYTHONPATH=examples/sql unshare --map-root-user --net $(PYTHON) -B benches/sql/bench.py $(ARGS)

lint: setup setup-python
	@scripts/setup.sh linters
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	shellcheck .ci/run scripts/*.sh cluster-config/*.sh tests/deployment/*.sh tests/deployment/bin/* tests/deployment/containers/bin/*
	buf lint proto
	cd examples && ../$(PYTHON) -m ruff check . ../benches ../src ../tests && ../$(PYTHON) -m ruff format --check . ../benches ../src ../tests
	mkdir -p .deps/stubs
	$(PYTHON) -m grpc_tools.protoc -I proto --pyi_out=.deps/stubs --grpc_python_out=.deps/stubs proto/allot/v1/*.proto
	cd examples && ../$(PYTHON) -m mypy
	promtool check rules cluster-config/alerts.yml
	promtool test rules tests/deployment/alerts.yml
	scripts/check-unit.sh cluster-config/allot.service
	PATH="$$PWD/.deps/kubernetes-helm/bin:$$PATH" helm lint --quiet --strict --set image=allot cluster-config/chart
	for patch in jepsen-like/mutants/*.patch; do git apply --check "$$patch" || exit; done

check-install: setup
	$(if $(filter bundled,$(ROCKSDB)),$(BUNDLED),CARGO_TARGET_DIR="$(TARGET)/installs") scripts/check-install.sh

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

setup-wheel:
	@scripts/setup.sh wheel
