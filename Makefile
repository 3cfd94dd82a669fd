# `make demo` and `make test` set up all that they need, and say so before they install anything.
PYTHON ?= python3
# Many tests wait on other processes, so there is one worker more than there are cores.
WORKERS ?= $(shell n=$$(nproc); echo $$((n < 8 ? n + 1 : 8)))
VENV := .venv
BIN := $(VENV)/bin
# For pyfuse3, which is built from source. Debug information makes that much slower.
export CFLAGS ?= -O2 -g0
# Tests start thousands of processes, and with this set, each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(CURDIR)/$(BIN):$(PATH):$(CURDIR)/.tools/bin

.PHONY: demo setup test lint format bench soak simulate merges images test-docker test-kubernetes
.PHONY: test-all test-newest-python test-harbor test-agents test-bounds lock clean
.PHONY: core-tools test-tools

demo: $(VENV)/.core
	$(BIN)/python examples/demo.py

setup: $(VENV)/.dev test-tools

test: setup
	$(BIN)/pytest -n $(WORKERS) --dist loadfile -m 'not long' $(ARGS)

test-all: setup
	$(BIN)/pytest -n $(WORKERS) --dist loadfile $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

bench: $(VENV)/.dev
	scripts/install-tools bench
	-$(BIN)/uv pip install --quiet -p $(VENV) sandlock==0.9.0
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(VENV)/.dev
	$(BIN)/python -m tests.faults.soak --faults 2000
	$(BIN)/python -m tests.faults.crowd --rounds 50

simulate: $(VENV)/.dev
	$(BIN)/python -m tests.simulation --histories 100000

merges: $(VENV)/.dev
	$(BIN)/python -m tests.branches.histories --histories 10000

images: setup
	$(BIN)/python -m scripts.test_images

test-docker: $(VENV)/.dev
	@scripts/install-tools docker
	TEST_BACKENDS=docker $(BIN)/pytest $(addprefix tests/backends/test_,container.py everywhere.py image.py)

test-kubernetes: $(VENV)/.dev
	@scripts/install-tools kubernetes
	$(BIN)/python -m scripts.test_cluster \
		$(BIN)/pytest $(addprefix tests/backends/test_,kubernetes.py everywhere.py)

# The core and the sandbox, on the newest Python that conda-forge has. Extras lag behind it.
NEWEST := .tools/python
test-newest-python: $(BIN)/uv
	@scripts/install-tools python
	$(BIN)/uv venv --quiet --allow-existing -p $(NEWEST)/bin/python $(NEWEST)/venv
	$(BIN)/uv pip install --quiet -p $(NEWEST)/venv -e '.[fuse,fsspec]' \
		hypothesis msgpack pip pytest pytest-asyncio pytest-timeout
	TEST_BACKENDS=sandbox,remote,dial-home $(NEWEST)/venv/bin/pytest $(or $(ARGS),\
		tests/core tests/exec tests/files tests/cli --ignore=tests/core/test_install.py \
		$(addprefix tests/backends/test_,environment.py everywhere.py machines.py))

# Harbor needs a newer Python than we do, so its adapter's types are checked here too.
HARBOR := .tools/harbor
test-harbor: $(BIN)/uv
	@scripts/install-tools harbor
	$(BIN)/uv venv --quiet --allow-existing -p $(HARBOR)/bin/python $(HARBOR)/venv
	$(BIN)/uv pip install --quiet -p $(HARBOR)/venv -c requirements-dev.txt -e '.[fuse,harbor]' \
		mypy pytest pytest-asyncio pytest-timeout
	$(HARBOR)/venv/bin/mypy --follow-imports=silent host/computer_host/adapters/harbor.py
	TEST_HARBOR=1 $(HARBOR)/venv/bin/pytest tests/adapters/test_harbor.py $(ARGS)

# The newest Claude Code and Codex, in place of the stand-in. Their API is scripted, on loopback.
AGENTS := .tools/agents
test-agents: $(VENV)/.dev
	@scripts/install-tools agents
	npm install --prefix $(AGENTS) --no-audit --no-fund \
		@anthropic-ai/claude-code@latest @openai/codex@latest
	TEST_AGENTS=$(abspath $(AGENTS))/node_modules/.bin $(BIN)/pytest tests/run_agents $(ARGS)

test-bounds: setup
	$(BIN)/python -m scripts.test_bounds $(ARGS)

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --universal --python-version 3.11 \
		--extra all --group dev pyproject.toml -o requirements-dev.txt

clean:
	rm -rf $(VENV) .tools dist

core-tools:
	@scripts/install-tools core

test-tools: | core-tools
	@scripts/install-tools test

$(BIN)/uv: | core-tools
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/.core: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet -p $(VENV) -c requirements-dev.txt -e '.[fuse]'
	@touch $@

$(VENV)/.dev: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet -p $(VENV) -r requirements-dev.txt -e .
	@touch $@
