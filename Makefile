PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PLUGINS := $(wildcard plugins/*)
PYTEST := $(BIN)/pytest --numprocesses 2

.PHONY: install demo test test-all test-slow lint bench registry wheels

install: .venv/installed

demo: .venv/demo-installed
	$(BIN)/rlhub train chess/demo

test: install
	$(PYTEST) -m "not real and not slow"

# Adds the tests with Stockfish, a downloaded model and real installs. In CI a skip is a failure.
test-all: test
	$(BIN)/pytest -m real $(if $(CI),--no-skips)

test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(PIP) --requirement benchmarks/requirements.txt
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/grpo_step.py

registry: install
	$(BIN)/python scripts/write_registry.py

wheels: install
	for project in . $(PLUGINS); do $(BIN)/python -m build --wheel --outdir dist $$project || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt $(PLUGINS:%=%/pyproject.toml) | $(BIN)/python
	$(PIP) --editable ".[train,datasets,dev]" $(PLUGINS:%=--editable %)
	touch $@ .venv/demo-installed

.venv/demo-installed: pyproject.toml constraints.txt plugins/chess/pyproject.toml | $(BIN)/python
	$(PIP) --editable ".[train]" --editable plugins/chess
	touch $@
