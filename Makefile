# 3.14 if there is one, since it can run the tests too. Otherwise python3, asked where pyenv cannot see .python-version.
WHERE := -c 'import sys; print(sys.executable)' 2> /dev/null
PYTHON ?= $(shell python3.14 $(WHERE) || (cd / && python3 $(WHERE)) || echo python3)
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

# Makes .venv unless it exists. Stops with the message $(2) unless its Python is $(1) 3.14.
define environment
@"$(or $(wildcard $(BIN)/python),$(PYTHON))" -c 'import sys; sys.exit(not sys.version_info[:2] $(1) (3, 14) and \
f"$(2), but {sys.executable} is {sys.version.split()[0]}. Remove any .venv, and give make PYTHON=/path/to/python3.14")'
test -x $(BIN)/python || "$(PYTHON)" -m venv .venv
endef

.venv/.installed: pyproject.toml
	$(call environment,>=,actionfuse needs Python 3.14 or newer)
	$(BIN)/pip install -e .
	touch $@

.venv/.installed-dev: pyproject.toml
	$(call environment,==,Tests and lint need Python 3.14 (onnxruntime has no build for 3.15))
	$(BIN)/pip install -e ".[dev,decord,mosek,onnx,serve]"
	touch $@ .venv/.installed
