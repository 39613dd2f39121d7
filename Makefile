PYTHON ?= python3
BIN := .venv/bin
PACKAGES := backbones cli configs datamodules kernels lightning_module motion recognizer

.PHONY: train test lint links benchmarks

train: .venv/.installed
	$(BIN)/python train.py backbone=t_resnet

test: .venv/.installed-dev
	$(BIN)/pytest

lint: .venv/.installed-dev links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# mypy and editors cannot follow setuptools' package-dir mapping.
links:
	mkdir -p build/typing/actionfuse
	for package in $(PACKAGES); do ln -sfn ../../../$$package build/typing/actionfuse/$$package; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e ".[dev,decord,mosek,onnx]"
	touch $@ .venv/.installed
