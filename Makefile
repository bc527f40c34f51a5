PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-heavy lint apis gvisor tables

demo: gvisor
	$(BIN)/envaudit vet fixtures/honest/corridor

test: gvisor
	$(BIN)/pytest -n 2

test-heavy: gvisor
	$(BIN)/pytest -n 2 -m heavy

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

apis: .venv/installed
	$(BIN)/python -m tools.apis.derive .apis_cache

gvisor: .venv/installed
	$(BIN)/envaudit setup

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

tables: .venv/installed apis
	$(BIN)/python tools/pickle_tables.py
