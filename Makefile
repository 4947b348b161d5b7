PYTHON ?= python3
BIN := .venv/bin
# Tests start kubette many times, and without cached bytecode each start compiles it again.
unexport PYTHONDONTWRITEBYTECODE
TEST_TOOLS := hypothesis py-rattler pytest pytest-asyncio pytest-timeout
LOWEST_TESTS := tests/formats tests/server/test_handler.py tests/server/auth/test_authentication.py tests/client/test_http.py \
	tests/cli/commands/test_up.py tests/scheduler/cycle/test_attempts.py tests/store/test_formats.py tests/telemetry/test_metrics.py

.PHONY: run test lowest bench fuzz faults lint format schema constraints

run: .venv/.installed ## Start a cluster in the foreground
	$(BIN)/kubette up

test: lint ## Everything that CI runs
	$(BIN)/python -m tools.binaries
	$(BIN)/pytest -n auto --dist loadfile
	$(MAKE) lowest

lowest: .venv/.installed ## A quick subset of the tests, on the lowest version of each direct dependency
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip install --quiet --python build/lowest --resolution lowest-direct --editable '.[etcd,otel]'
	$(BIN)/uv pip install --quiet --python build/lowest --constraint constraints.txt $(TEST_TOOLS)
	build/lowest/bin/pytest --quiet $(LOWEST_TESTS)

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
