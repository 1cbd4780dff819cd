# Every target needs only Python 3.11+ and make, except `interop`, `test-system` and `bench`: see tools/.
# `make test VENV=path` uses an environment that you manage yourself, and installs nothing into it.

PYTHON ?= python3
VENV := .venv
BIN := $(abspath $(VENV))/bin
PIP := "$(BIN)/python" -m pip install --quiet --disable-pip-version-check
# The tests start thousands of commands, which must not each compile the package again.
PYTEST := env -u PYTHONDONTWRITEBYTECODE "$(BIN)/python" -m pytest -n auto

ifeq ($(VENV),.venv)
PACKAGE := .venv/.has-package
TOOLS := .venv/.has-tools
endif

.PHONY: help demo test lint interop test-system test-packaging soak bench bench-grow bench-docs clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-15s %s\n", $$1, $$2}' Makefile

demo: $(PACKAGE) ## Install into .venv and run examples/quickstart.sh
	@PATH="$(BIN):$$PATH" examples/quickstart.sh

test: $(TOOLS) ## Run the tests
	$(PYTEST) $(ARGS)

lint: $(TOOLS) ## Check style, formatting and types
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

interop: $(TOOLS) ## Test both ways against real LoopX
	@tools/peer/setup > /dev/null
	$(PYTEST) -m interop $(ARGS)

test-system: $(TOOLS) ## As root: namespaces, other users, fleets and outside programs
	@tools/litestream/setup > /dev/null
	eval "$$(tools/litestream/setup)" && $(PYTEST) -m system $(ARGS)

test-packaging: $(TOOLS) ## Install from a wheel and a git URL, and run the quickstart
	$(PYTEST) -m packaging $(ARGS)

soak: $(TOOLS) ## Run the long forms of the seeded tests
	$(PYTEST) -m soak $(ARGS)

bench: $(TOOLS) ## Time us beside etcd, Absurd and LoopX; ARGS=--help lists the options
	"$(BIN)/python" -m benchmarks.run $(ARGS)

bench-grow: $(TOOLS) ## Grow the old Goal that `bench` times, once, and check it
	"$(BIN)/python" -m benchmarks.age $(ARGS)

bench-docs: $(TOOLS) ## Put the last benchmark's figures into docs/
	"$(BIN)/python" -m benchmarks.render $(ARGS)

clean: ## Remove .venv, build products and caches
	rm -rf .venv build dist *.egg-info .hypothesis .mypy_cache .pytest_cache .ruff_cache

.venv/.has-package: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	@touch $@

.venv/.has-tools: .venv/.has-package
	$(PIP) --editable '.[test,lint]'
	@touch $@
