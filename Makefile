PYTHON ?= python3
BIN := .venv/bin
# Neighbouring tests stay in one process, so that what they share is learned once.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal
# Container images often set this, and every process that a test starts would then compile mtrl.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup run test test-slow lint bench

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

run: setup
	$(BIN)/mtrl $(ARGS)

test: setup
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: setup
	$(PYTEST) -m slow $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv-bench/installed
	.venv-bench/bin/python tests/benchmarks/run.py $(ARGS)

# MushroomRL pins an old torch, so it comes without its dependencies, which are listed by hand.
# Of ICU-Sepsis only the tables are read.
.venv-bench/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --constraint constraints.txt \
		--editable ".[digits,launchers,metaworld]" "stable-baselines3~=2.9" "sb3-contrib~=2.9" \
		box2d gym-electric-motor minigrid opencv-python-headless pygame-ce tqdm
	.venv-bench/bin/pip install --quiet --no-deps "mushroom-rl~=1.10.0" "icu-sepsis~=2.0"
	touch $@
