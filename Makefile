PYTHON ?= python3
NEWEST ?= $(PYTHON)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

# The tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

# These ask for older versions of our own dependencies, or for much that the tests never import.
BARE_PEERS := absl-py d3rlpy flax gym gym-notices gymnax ocatari rl-zoo3 sb3-team-hf-integration tianshou treescope

.PHONY: demo test slow peers lint docs floors newest wheel sweep bench

demo: $(VENV)/.installed
	$(BIN)/obench record --task atari_pong
	$(BIN)/obench replay --verify
	$(BIN)/obench sql "select policy, avg(total_reward) from episodes where finished group by 1"

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal -m 'not slow and not sweep'

slow: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal -m 'slow and not sweep'

peers: $(VENV)/.installed-peers
	$(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal tests/peers

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --builder html docs build/docs

# The oldest version that each dependency may have, with the indirect ones that a promise rests on.
floors: wheel
	$(PYTHON) -m venv --clear .venv-floors
	$(BIN)/python tests/floors/pins.py > build/floors.txt
	.venv-floors/bin/python -m pip install --quiet --prefer-binary --requirement build/floors.txt build/wheel/*.whl
	.venv-floors/bin/python tests/floors/smoke.py

# The newest, on another Python: make newest NEWEST=python3.14
newest: wheel
	$(NEWEST) -m venv --clear .venv-newest
	.venv-newest/bin/python -m pip install --quiet --prefer-binary "$$(echo build/wheel/*.whl)[all]"
	.venv-newest/bin/python tests/floors/smoke.py

wheel: $(VENV)/.installed-dev
	rm -rf build/wheel
	$(BIN)/python -m build --no-isolation --outdir build/wheel >/dev/null

sweep: $(VENV)/.installed-peers
	$(BIN)/python -m pytest --quiet --numprocesses auto --dist worksteal -m sweep
	$(BIN)/python -m pytest --quiet --numprocesses auto --dist worksteal -m sweep tests/peers
	$(BIN)/python -m tests.sweeps

bench: $(VENV)/.installed-peers
	$(BIN)/python -m benchmarks

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.installed

# torch comes first, by its pin, or whatever depends on it would take the newest build.
$(VENV)/.installed-peers: $(VENV)/.installed-dev
	$(INSTALL) torch
	$(INSTALL) --editable '.[dev,peers]'
	$(INSTALL) --no-deps $(BARE_PEERS)
	@touch $@
