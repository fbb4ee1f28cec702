# These need only Python 3.11 or later and make. All that they install goes into .cache/ and .venv/.

PYTHON ?= python3

TOOLS := .cache/tools
UV := $(TOOLS)/bin/uv
BIN := .venv/bin
VENV := $(UV) $(BIN)/python

INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python -c constraints.txt -e .

# From pip, which can be pointed at a CPU build. uv would fetch the gigabytes of a CUDA build.
TORCH := torch==2.13.0

export NUMBA_CACHE_DIR := $(CURDIR)/.cache/numba

.PHONY: demo test lint docs bench gpu-kit versions constraints dev

demo: $(VENV)
	$(INSTALL)
	$(BIN)/embedgeom demo

test: dev
	$(BIN)/pytest -n 2 $(ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p embedgeom
	$(BIN)/lint-imports --no-cache

docs: $(VENV)
	$(INSTALL) --group dev
	$(BIN)/python docs/generate.py

# OpenBLAS must pick its own kernels here, or every timing is of a slower processor.
bench: $(VENV)
	$(INSTALL) --group dev --group bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE PATH="$(CURDIR)/$(BIN):$(CURDIR)/$(TOOLS)/bin:$$PATH" \
		python benchmarks/run.py $(ARGS)

gpu-kit: $(UV)
	$(TOOLS)/bin/python benchmarks/gpu_kit/build.py dist/gpu-kit

# Needs micromamba, for the newest Python.
versions: $(UV)
	PATH="$(CURDIR)/$(TOOLS)/bin:$$PATH" .ci/versions

# Dask is held to the release that Dask-CUDA needs, so that the CUDA image can use the same file.
constraints: $(UV)
	$(UV) pip compile --quiet --no-header --no-annotate --python-version 3.11 --python-platform x86_64-manylinux_2_28 \
		pyproject.toml --extra cuda12 | grep -E '^(dask|distributed)==' > .cache/dask.txt
	sed 1q constraints.txt > .cache/constraints.txt
	$(UV) pip compile --quiet --no-header --no-annotate --python-version 3.11 \
		pyproject.toml --group dev -c .cache/dask.txt >> .cache/constraints.txt
	mv .cache/constraints.txt constraints.txt

dev: $(VENV)
	$(INSTALL) --group dev
	$(TOOLS)/bin/pip --python $(BIN)/python install --quiet -c constraints.txt $(TORCH)

$(BIN)/python: | $(UV)
	$(UV) venv --quiet --python $(TOOLS)/bin/python .venv

$(UV):
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet "uv>=0.14"
