# PYTHON makes the environment. FLAVOUR=cu126 suits a V100, or a driver before 580.
PYTHON ?= $(firstword $(foreach name,python3 python3.13 python3.12 python3.11,\
	$(shell $(name) -c 'import sys; sys.version_info >= (3, 11) and print("$(name)")' 2>/dev/null)) python3)
FLAVOUR ?= default
BIN := .venv/bin
READY := .venv/ready-$(FLAVOUR)
TASKS := init doctor pack inspect plan tune build push train status logs report export publish pull ssh down cluster-up cluster-status cluster-down

.PHONY: setup demo test test-slow test-gpu test-vm lint docs lock bench $(TASKS)

setup: $(READY)

$(READY): pyproject.toml requirements-dev.lock docker/requirements.lock docker/install.sh $(wildcard patches/*.py patches/*.patch)
	PYTHON=$(PYTHON) bash docker/install.sh .venv $(FLAVOUR)
	$(BIN)/pip install --disable-pip-version-check --quiet --no-deps --requirement requirements-dev.lock
	$(BIN)/pip install --disable-pip-version-check --quiet --no-deps --no-build-isolation --editable .
	rm -f .venv/ready-*
	touch $@

demo: setup
	$(BIN)/invoke train --recipe recipes/demo.yaml --on native

test: setup
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow and not servers and not models and not vm"

test-slow: setup
	$(BIN)/pytest -n 3 --dist worksteal --durations 20 -m "slow or servers or models"

test-gpu: setup
	$(BIN)/pytest -m gpu

# ACCEL=kvm uses the hardware's virtualisation. The guests and their servers get a network with only loopback.
test-vm: setup
	bash .ci/servers
	bash tests/vm/make.sh
	PATH="$(CURDIR)/.cache/servers/bin:$$PATH" TEST_VM_ACCEL=$(ACCEL) REQUIRE_SERVERS=1 \
		unshare --net sh -c 'ip link set lo up && $(BIN)/pytest -v -s -m vm $(ARGS)'

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: setup
	$(BIN)/python -m spotfit.reference docs

# As in: make bench DIFFUSERS=../diffusers
bench: setup
	bash .ci/servers
	PATH="$(CURDIR)/.cache/servers/bin:$$PATH" $(BIN)/python -m benchmarks $(DIFFUSERS) $(ARGS)

lock:
	bash docker/lock.sh

# As in: make train ARGS="--recipe cats.yaml"
$(TASKS): setup
	$(BIN)/invoke $@ $(ARGS)
