PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest
# Most installed modules are never imported, so compiling them all is wasted.
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --no-compile
# Neighbouring tests share kernels, which two workers would each compile. Work stealing keeps neighbours together.
PARALLEL := -n auto --dist worksteal

.PHONY: demo test lowest lint bench

demo: .venv/installed
	$(BIN)/untriad reproduce --out figures

test: .venv/installed-dev
	$(BIN)/pytest $(PARALLEL)

# The same tests on the lowest versions that pyproject.toml allows, which pip cannot choose.
lowest: | $(BIN)/pip
	$(INSTALL) uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable '.[test]'
	$(LOWEST)/bin/pytest $(PARALLEL)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

bench: .venv/installed
	$(BIN)/python benchmarks/run.py $(PARTS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("untriad needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/installed
