PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint format schema constraints

run: .venv/.installed ## Start a cluster in the foreground
	$(BIN)/kubette up

test: lint ## Everything that CI runs
	$(BIN)/python -m tools.binaries
	$(BIN)/pytest -n auto --dist loadfile

lint: .venv/.installed ## Lint, format, types and import layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.installed
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

schema: .venv/.installed ## Derive the schema facts, types and built-in objects from upstream again
	$(BIN)/python -m tools.schema

constraints: .venv/.installed ## Pin what is installed now
	$(BIN)/pip freeze --exclude-editable > constraints.txt

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
