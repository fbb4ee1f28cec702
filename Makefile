# These need only Python 3.11 or later and make. All that they install goes into .cache/ and .venv/.

PYTHON ?= python3

TOOLS := .cache/tools
UV := $(TOOLS)/bin/uv
BIN := .venv/bin

# Not exact, because torch comes from pip: uv would fetch its CUDA builds, which take gigabytes.
SYNC := $(UV) sync --quiet --inexact --compile-bytecode --python $(TOOLS)/bin/python
TORCH := torch==2.13.0

# Numba does not notice when a kernel's callee changes in another file, so any change to the
# kernels starts a new cache.
KERNELS := $(firstword $(shell cat $(sort $(wildcard jobs/kernels/*.py jobs/kernels/*/*.py)) | cksum))
export NUMBA_CACHE_DIR := $(CURDIR)/.cache/numba/$(KERNELS)

.PHONY: demo test lint docs bench gpu-check dev

demo: $(UV)
	$(SYNC) --no-default-groups
	$(BIN)/embedgeom demo

test: dev
	$(BIN)/pytest -n 2 $(ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p embedgeom
	$(BIN)/lint-imports --no-cache

docs: $(UV)
	$(SYNC) --no-default-groups
	$(BIN)/python docs/generate.py

# OpenBLAS must pick its own kernels here, or every timing is of a slower processor.
bench: $(UV)
	$(SYNC) --group bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE PATH="$(CURDIR)/$(BIN):$(CURDIR)/$(TOOLS)/bin:$$PATH" \
		python benchmarks/run.py $(ARGS)

# In the environment that already has CuPy, and with no network.
gpu-check:
	$(PYTHON) benchmarks/gpu_check.py $(ARGS)

dev: $(UV)
	$(SYNC)
	$(TOOLS)/bin/pip --python $(BIN)/python install --quiet $(TORCH)

$(UV):
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet uv
