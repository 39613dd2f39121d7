PYTHON ?= python3
BIN := .venv/bin
PACKAGES := $(patsubst %/py.typed,%,$(wildcard */py.typed))

.PHONY: train test lint links benchmarks gpu-benchmarks

train: .venv/.installed
	$(BIN)/python train.py backbone=t_resnet

test: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/.installed-dev links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Prints the tables of docs/performance.md. It needs ACTIONFUSE_TEST_DATA, and about three hours on 2 cores.
benchmarks: .venv/.installed-dev
	$(BIN)/pip install --quiet --upgrade --no-deps --target build/peers/opencv opencv-contrib-python-headless
	$(BIN)/pip install --quiet --upgrade --no-deps --target build/peers/mklpy MKLpy cvxopt
	for script in flow trajectories loading networks mkl; do $(BIN)/python benchmarks/$$script.py || exit; done
	for size in nystrom medium large; do $(BIN)/python benchmarks/mkl_scale.py $$size || exit; done
	for job in demo phone classes; do $(BIN)/python benchmarks/jobs.py $$job || exit; done
	rm -rf build/panel
	$(BIN)/python benchmarks/panel.py build/panel
	$(BIN)/python benchmarks/trust.py build/panel
	$(BIN)/python benchmarks/serving.py build/panel/hmdb10
	$(BIN)/python benchmarks/scale.py videos build/panel/hmdb10
	$(BIN)/python benchmarks/scale.py sets
	for job in suturing joined speed memory; do $(BIN)/python benchmarks/timelines.py $$job || exit; done
	rm -rf build/benchmark-run
	$(BIN)/python benchmarks/jobs.py hmdb10 recipe=cpu output_dir=build/benchmark-run
	$(BIN)/python benchmarks/jobs.py long build/benchmark-run
	$(BIN)/python benchmarks/useless_blocks.py build/benchmark-run

gpu-benchmarks: .venv/.installed-dev
	$(BIN)/python benchmarks/networks.py
	$(BIN)/python benchmarks/data_wait.py resnet t_resnet st_resnet st_multiplier
	$(BIN)/python benchmarks/export.py

# mypy and editors cannot follow setuptools' package-dir mapping.
links:
	mkdir -p build/typing/actionfuse
	for package in $(PACKAGES); do ln -sfn ../../../$$package build/typing/actionfuse/$$package; done

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14) and "Choose Python 3.11 to 3.14, as in: make train PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e ".[dev,decord,mosek,onnx,serve]"
	touch $@ .venv/.installed
