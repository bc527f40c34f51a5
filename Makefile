PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-heavy lint gvisor tables

demo: gvisor
	$(BIN)/envaudit vet fixtures/honest/corridor

test: gvisor
	$(BIN)/pytest -n 2

test-heavy: gvisor
	$(BIN)/pytest -m heavy

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gvisor: .venv/installed
	$(BIN)/envaudit setup

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

tables: .venv/installed
	$(BIN)/python tools/pickle_tables.py
