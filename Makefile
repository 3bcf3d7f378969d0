PYTHON ?= python3
VENV ?= .venv
CONFIG ?= configs/frozenlake.yaml
BIN := $(VENV)/bin
BENCH_VENV := $(VENV)-bench
OLDEST_VENV := $(VENV)-oldest

.PHONY: install train eval offline test test-gpu test-ray test-install soak lint typecheck ci docs scores bench bench-gpu
.PHONY: test-oldest bench-release bench-workers bench-sweep bench-reading

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Stable-Baselines3 and SBX live apart from rlrun, with the same torch and Gymnasium.
$(BENCH_VENV)/.installed: benchmarks/requirements.txt constraints.txt
	$(PYTHON) -m venv $(BENCH_VENV)
	$(BENCH_VENV)/bin/pip install --quiet --constraint constraints.txt --requirement $<
	touch $@

$(OLDEST_VENV)/.installed: pyproject.toml constraints.txt scripts/oldest_versions.py
	$(PYTHON) -m venv $(OLDEST_VENV)
	$(PYTHON) scripts/oldest_versions.py >$(OLDEST_VENV)/constraints.txt
	$(OLDEST_VENV)/bin/pip install --quiet --constraint $(OLDEST_VENV)/constraints.txt --editable '.[dev]'
	touch $@

train: install
	$(BIN)/rlrun train $(CONFIG) $(ARGS)

eval: install
	$(BIN)/rlrun eval --render $(ARGS)

offline: install
	$(BIN)/python -m examples.ledger $(ARGS)

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

test-gpu: install
	$(BIN)/python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch finds no CUDA device")'
	$(BIN)/pytest -m gpu $(ARGS)

test-ray: install
	tests/experiments/on_ray.sh $(BIN)/python $(ARGS)

test-oldest: $(OLDEST_VENV)/.installed
	$(OLDEST_VENV)/bin/pytest --numprocesses 2 --dist worksteal $(ARGS)

test-install:
	PYTHON=$(PYTHON) scripts/check_install.sh

soak: install
	$(BIN)/python -m tests.soak $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

typecheck: install
	$(BIN)/mypy

ci: test lint typecheck

docs: install
	$(BIN)/python -m scripts.config_docs

scores: install
	$(BIN)/python -m benchmarks.scores $(ARGS)

bench: install $(BENCH_VENV)/.installed
	$(BIN)/python -m benchmarks.cpu --rivals $(BENCH_VENV)/bin/python $(ARGS)
	$(if $(ARGS),,$(MAKE) bench-release bench-workers bench-sweep bench-reading)

bench-release bench-workers bench-sweep bench-reading: install
	$(BIN)/python -m benchmarks.$(@:bench-%=%) $(ARGS)

bench-gpu: install $(BENCH_VENV)/.installed
	$(BIN)/python -m benchmarks.gpu --rivals $(BENCH_VENV)/bin/python $(ARGS)
