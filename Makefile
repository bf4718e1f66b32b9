# Every target sets up what it needs. Only Python 3.11 or later must be there already.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
MODULES ?= build/suite/cpu

.PHONY: demo test lint benchmark clean

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(BIN)/python -m pytest $(PYTEST_ARGS)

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

include cuda.mk
