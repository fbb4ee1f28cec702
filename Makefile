# These need only Python and make. All that they install goes into .cache/ and .venv/, which has
# the Python that .python-version names.

PYTHON ?= python3

TOOLS := .cache/tools
UV := $(TOOLS)/bin/uv
BIN := .venv/bin
VENV := $(UV) $(BIN)/python

INSTALL := $(UV) pip install --quiet --python $(BIN)/python -c constraints.txt -e .

export NUMBA_CACHE_DIR := $(CURDIR)/.cache/numba

# Most of the installed modules are never imported, so each is compiled only when it first is.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs bench gpu-kit versions constraints dev

demo: $(VENV)
	$(INSTALL)
	$(BIN)/embedgeom demo

# Idle threads of OpenBLAS and PyTorch would otherwise spin on the other test process's core.
test: dev
	OMP_WAIT_POLICY=PASSIVE OPENBLAS_THREAD_TIMEOUT=4 $(BIN)/pytest -n 2 --dist worksteal $(ARGS)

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

# Needs micromamba, for the oldest Python.
versions: $(UV)
	PATH="$(CURDIR)/$(TOOLS)/bin:$$PATH" .ci/versions

constraints: $(UV)
	sed 1q constraints.txt > .cache/constraints.txt
	$(UV) pip compile --quiet --no-header --no-annotate --python-version $$(cat .python-version) \
		pyproject.toml --group dev | grep -vE '^(nvidia-|cuda-|triton)' >> .cache/constraints.txt
	mv .cache/constraints.txt constraints.txt

dev: $(VENV)
	$(INSTALL) --group dev

$(BIN)/python: | $(UV)
	$(UV) venv --quiet .venv

$(UV):
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet "uv>=0.14"
