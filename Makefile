PYTHON ?= python3
VENV ?= .venv
CONFIG ?= configs/frozenlake.yaml
BIN := $(VENV)/bin
BENCH_VENV := $(VENV)-bench
OLDEST_VENV := $(VENV)-oldest
ON_TWO_CORES := --numprocesses 2 --dist worksteal

.PHONY: install install-dev train eval offline test test-slow test-all test-gpu test-ray test-install soak lint typecheck ci docs scores bench bench-gpu
.PHONY: bench-commits scores-games scores-mixed scores-skill scores-teams scores-defaults scores-control scores-exploration scores-live scores-estimates test-oldest
.PHONY: bench-command bench-threads bench-pixels bench-protocol bench-tricks bench-overlap bench-workers bench-sweep bench-reading bench-variants bench-tuning bench-memory

install: $(VENV)/.installed
install-dev: $(VENV)/.installed-dev

# Training needs only the base dependencies. The extras and the tools come with the first target that uses them.
$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Stable-Baselines3, SBX and rejax get their own environment, with the same torch and Gymnasium. The example tasks import rlrun.
$(BENCH_VENV)/.installed: benchmarks/requirements.txt constraints.txt
	$(PYTHON) -m venv $(BENCH_VENV)
	$(BENCH_VENV)/bin/pip install --quiet --constraint constraints.txt --requirement $< --editable .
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

test: install-dev
	$(BIN)/pytest $(ON_TWO_CORES) -m 'not slow' $(ARGS)

test-slow: install-dev
	$(BIN)/pytest $(ON_TWO_CORES) -m slow $(ARGS)

test-all: install-dev
	$(BIN)/pytest $(ON_TWO_CORES) $(ARGS)

test-gpu: install-dev
	$(BIN)/python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch finds no CUDA device")'
	$(BIN)/pytest -m gpu --verbose --durations 5 $(ARGS)

test-ray: install-dev
	tests/experiments/on_ray.sh $(BIN)/python $(ARGS)

test-oldest: $(OLDEST_VENV)/.installed
	$(OLDEST_VENV)/bin/pytest $(ON_TWO_CORES) $(ARGS)

test-install:
	PYTHON=$(PYTHON) scripts/check_install.sh

soak: install-dev
	$(BIN)/python -m tests.soak $(ARGS)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

typecheck: install-dev
	$(BIN)/mypy

ci: test-all lint typecheck

docs: install-dev
	$(BIN)/python -m scripts.config_docs

scores: install-dev
	$(BIN)/python -m benchmarks.scores $(ARGS)
	$(if $(ARGS),,$(MAKE) scores-defaults scores-control scores-exploration scores-games scores-mixed scores-skill scores-teams scores-live scores-estimates)

scores-exploration scores-games scores-mixed scores-skill scores-teams scores-live scores-estimates: install-dev
	$(BIN)/python -m benchmarks.$(@:scores-%=%) $(ARGS)

scores-defaults: install-dev $(BENCH_VENV)/.installed
	$(BIN)/python -m benchmarks.suite --rivals $(BENCH_VENV)/bin/python $(ARGS)

scores-control: $(BENCH_VENV)/.installed
	$(BENCH_VENV)/bin/python -m benchmarks.control $(ARGS)

bench: install-dev $(BENCH_VENV)/.installed
	$(BIN)/python -m benchmarks.cpu --rivals $(BENCH_VENV)/bin/python $(ARGS)
	$(if $(ARGS),,$(MAKE) bench-command bench-threads bench-pixels bench-tricks bench-variants bench-memory bench-overlap bench-workers bench-protocol bench-sweep bench-reading)

bench-command bench-threads bench-pixels bench-tricks bench-overlap bench-workers bench-sweep bench-reading bench-tuning bench-memory bench-protocol bench-commits: install-dev
	$(BIN)/python -m benchmarks.$(@:bench-%=%) $(ARGS)

bench-variants: install-dev $(BENCH_VENV)/.installed
	$(BIN)/python -m benchmarks.variants --rivals $(BENCH_VENV)/bin/python $(ARGS)

bench-gpu: install-dev $(BENCH_VENV)/.installed
	$(BIN)/python -m benchmarks.gpu --rivals $(BENCH_VENV)/bin/python $(ARGS)
