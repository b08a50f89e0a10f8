PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PLUGINS := $(wildcard plugins/*)
PYTEST := $(BIN)/pytest --numprocesses 2
# Runs a command in a network namespace that has only loopback.
OFFLINE := RES_OPTIONS=attempts:0 HF_HUB_OFFLINE=1 unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' -

.PHONY: install demo test test-all test-sandbox test-verl test-slow lint bench registry wheels

install: .venv/installed

demo: .venv/demo-installed
	$(BIN)/rlhub train chess/demo

test: install
	$(PYTEST) -m "not real and not slow and not verl and not sandbox"

# Adds the tests with Stockfish, a downloaded model and real installs. In CI a skip is a failure.
test-all: test
	$(BIN)/pytest -m real $(if $(CI),--no-skips)

# On Docker and on bubblewrap. Root runs them as itself and as an ordinary user.
test-sandbox: install
	scripts/with_docker.sh scripts/test_sandbox.sh

# verl needs an older transformers, so the local backend's tests run here again.
test-verl: .venv-verl/installed
	$(OFFLINE) .venv-verl/bin/pytest --numprocesses 2 --dist loadscope --no-skips tests/training tests/verl -m "not slow"

test-slow: install .venv-verl/installed
	$(BIN)/pytest -m "slow and not verl"
	$(OFFLINE) .venv-verl/bin/pytest -m "slow and verl"

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install .venv-verl/installed
	$(PIP) --requirement benchmarks/requirements.txt
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/grpo_step.py
	$(OFFLINE) .venv-verl/bin/python benchmarks/verl_step.py
	scripts/with_docker.sh $(BIN)/python benchmarks/sandbox_job.py
	scripts/with_docker.sh $(BIN)/python benchmarks/mutants.py $(RLHUB_TEST_DATA)/mutation/HumanEval.jsonl.gz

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

.venv-verl/installed: pyproject.toml constraints.txt $(PLUGINS:%=%/pyproject.toml)
	$(PYTHON) -m venv .venv-verl
	sed 's/^transformers==.*/transformers==5.9.0/' constraints.txt > .venv-verl/constraints.txt
	.venv-verl/bin/python -m pip install --quiet --constraint .venv-verl/constraints.txt \
		--editable ".[verl,dev]" $(PLUGINS:%=--editable %)
	touch $@
