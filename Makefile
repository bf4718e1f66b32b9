# Every target sets up what it needs. Only Python 3.11 or later must be there already.
PYTHON ?= python3
BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check
INSTALL := $(BIN)/python $(PIP) --constraint constraints.txt --editable
MODULES ?= build/suite/cpu

# These time nothing, so they share the cores. The other tests include real tuning, and run one at a time.
COMPILER_TESTS := tests/differential tests/conformance tests/compiler
IN_PARALLEL := --numprocesses=auto --dist=worksteal

# The newest jax needs Python 3.12 or later. Where the PATH has none, micromamba installs one.
NEWEST_JAX := 0.12.2
NEWEST_PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12; do \
	$$python -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null \
	&& echo $$python && break; done)
NEWEST := .venv-newest/bin/python

.PHONY: demo test test-newest lint benchmark clean

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(BIN)/python -m pytest $(COMPILER_TESTS) $(IN_PARALLEL) $(PYTEST_ARGS)
	$(BIN)/python -m pytest $(addprefix --ignore=,$(COMPILER_TESTS)) $(PYTEST_ARGS)

test-newest: .venv-newest/installed
	$(NEWEST) -m pytest $(COMPILER_TESTS) $(IN_PARALLEL) $(PYTEST_ARGS)
	$(NEWEST) -m pytest tests/client/test_jit.py tests/examples/test_examples.py::test_the_demo $(PYTEST_ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: build/suite
	$(BIN)/python -m benchmarks.modules $(MODULES)

clean:
	rm -rf .venv .venv-* build dist

build/suite: benchmarks/suite.py .venv/installed
	$(BIN)/python -m benchmarks.suite $@
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) '.[dev]'
	touch $@

$(NEWEST):
	$(if $(NEWEST_PYTHON),$(NEWEST_PYTHON) -m venv .venv-newest,\
		micromamba create --yes --quiet --prefix $(abspath .venv-newest) --channel conda-forge python=3.13 pip)

.venv-newest/installed: pyproject.toml constraints.txt Makefile | $(NEWEST)
	sed -E 's/^(jax|jaxlib)==.*/\1==$(NEWEST_JAX)/' constraints.txt > .venv-newest/constraints.txt
	$(NEWEST) $(PIP) --constraint .venv-newest/constraints.txt --editable . hypothesis mpmath pytest-xdist scipy
	touch $@

include cuda.mk
