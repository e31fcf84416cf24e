PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/ready

# Without cached bytecode, each of the thousands of processes that the tests start would compile mcpdial anew.
unexport PYTHONDONTWRITEBYTECODE

# Third-party servers and clients, each in an environment of its own under .peers.
INTEROP_PEERS := $(addprefix .peers/,$(addsuffix /ready,node mcp2 mcp1.30 mcp1.9 mcp1.6 fastmcp frameworks))
BENCH_PEERS := $(addprefix .peers/,$(addsuffix /ready,node mcp2 mcp1.30 fastmcp frameworks embed))
# The agent frameworks run with this tree's mcpdial in their own environment.
FRAMEWORKS := PYTHONPATH=$(CURDIR)/src .peers/frameworks/bin/python

# Tests often wait, so it takes six workers to keep two cores busy.
ALL_TESTS := -n 6 --dist worksteal --ignore tests/interop --ignore tests/conformance

# The tests that touch processes, pipes, sockets and files.
SYSTEM_TESTS := $(addprefix tests/reliability/test_,windows.py stdio.py sockets.py http.py retries.py endings.py) \
	tests/reliability/test_portable.py tests/auth/test_stores.py tests/cli/test_call.py tests/testing

.PHONY: demo docs test test-windows test-lowest lint interop frameworks conformance soak fuzz bench bench-wide

demo: $(READY)
	$(BIN)/mcpdial list demo
	$(BIN)/mcpdial call demo add a=2 b=3 && echo

docs: $(READY)
	$(BIN)/python docs/api.py build/api
	@echo The API reference is at build/api/index.html

test: $(READY)
	$(BIN)/pytest $(ALL_TESTS)

# trio cannot start under wine, whose sockets lack a call that it needs.
test-windows: .venv-windows/ready
	.ci/wine .venv-windows -m pytest -k 'not trio' $(or $(ARGS),$(SYSTEM_TESTS))

test-lowest: .venv-lowest/ready
	.venv-lowest/bin/pytest $(or $(ARGS),$(ALL_TESTS))

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

interop: $(READY) $(INTEROP_PEERS) frameworks
	$(BIN)/pytest -n 2 tests/interop

# To `make lint`, the frameworks' types are all `Any`. Here the adapters are checked against the real ones.
frameworks: $(READY) .peers/frameworks/ready .peers/node/ready
	$(BIN)/mypy --python-executable .peers/frameworks/bin/python --cache-dir .mypy_cache/frameworks \
		--follow-imports silent src/mcpdial/adapters
	$(FRAMEWORKS) -m pytest tests/frameworks examples 'tests/test_docs.py::test_examples[docs/hub/frameworks.md]'

conformance: $(READY) .peers/node/ready
	$(BIN)/pytest -n 2 tests/conformance

soak: $(READY)
	$(BIN)/python -m tests.soak $(ARGS)
	$(BIN)/python -m tests.soak_serving $(ARGS)
	$(BIN)/python -m tests.soak_gateway $(ARGS)

fuzz: $(READY)
	$(BIN)/pip install --quiet --disable-pip-version-check atheris
	$(BIN)/python -m tests.fuzz $(ARGS)

bench: $(READY) $(BENCH_PEERS)
	$(BIN)/python -m bench
	$(BIN)/python -m bench.hub
	$(BIN)/python -m bench.commands
	$(BIN)/python -m bench.auth
	$(BIN)/python -m bench.users
	$(BIN)/python -m bench.serving
	$(BIN)/python -m bench.gateway
	$(BIN)/python -m bench.replicas
	$(BIN)/python -m bench.testing
	$(FRAMEWORKS) -m bench.adapters
	PYTHONPATH=$(CURDIR)/src .peers/embed/bin/python -m bench.agents --embed

bench-wide: $(READY) $(BENCH_PEERS)
	$(BIN)/python -m bench --tables wide --rounds 3

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@

.venv-windows/ready: .ci/wine $(READY)
	PIP=$(BIN)/pip .ci/wine $(@D)
	touch $@

# Each `name>=version` of pyproject.toml becomes `name==version`.
.venv-lowest/ready: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	grep -oE '"[a-z-]+>=[0-9.]+' $< | sed 's/"//; s/>=/==/' >$(@D)/lowest.txt
	$(@D)/bin/pip install --quiet --disable-pip-version-check -c $(@D)/lowest.txt -e '.[dev]'
	touch $@

# The date holds the packages that these depend on, without a lock file. Move it when you raise a version.
.peers/node/ready: tests/peers/node/package.json
	mkdir -p $(@D)
	cp $< $(@D)
	cd $(@D) && npm install --before 2027-01-05 --ignore-scripts --no-audit --no-fund --no-package-lock --loglevel error
	touch $@

.peers/frameworks/ready .peers/embed/ready: .peers/%/ready: tests/peers/%.txt pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -c constraints.txt -r $< -e .
	touch $@

.peers/%/ready: tests/peers/%.txt tests/peers/constraints/%.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@
