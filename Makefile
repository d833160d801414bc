# Each target makes .venv and installs what it needs. PYTHON picks the interpreter, 3.10 to 3.13.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint bench

demo: $(INSTALLED)
	$(BIN)/snnkit demo

test: $(INSTALLED)
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# For example: make bench ARGS="filters --json after.json --against before.json"
bench: $(INSTALLED)
	$(BIN)/python benchmarks/bench.py $(ARGS)

$(INSTALLED): pyproject.toml constraints.txt $(wildcard hatch_build.py)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[dev]"
	touch $@
