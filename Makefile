PYTHON ?= python3
BIN := .venv/bin
# Tests start kubette many times, and without cached bytecode each start compiles it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test bench fuzz faults lint format schema constraints

run: .venv/.installed ## Start a cluster in the foreground
	$(BIN)/kubette up

test: lint ## Everything that CI runs
	$(BIN)/python -m tools.binaries
	$(BIN)/pytest -n auto --dist loadfile

bench: .venv/.installed ## Measure kubette beside upstream, into build/bench
	$(BIN)/python -m tools.bench

fuzz: .venv/.installed ## Compare dry runs of mutated objects with upstream's
	$(BIN)/python -m tools.fuzz

faults: .venv/.installed ## Break real servers and etcd under load
	$(BIN)/python -m tools.faults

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
