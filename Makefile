# Every target sets up the environment that it needs. Python 3.11 or later must be installed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LIBRARIES := $(VENV)-libraries
HAS_DRIVER := $(shell nvidia-smi -L >/dev/null 2>&1 && echo yes)
CUDA := $(if $(HAS_DRIVER),cuda)
COMMA := ,

# The share of the large tables that `make test` runs, on the CPU and on the simulated GPU.
SAMPLE ?= 0.15
SIMULATED_SAMPLE ?= 0.02
SIMULATED ?= tests/acceptance tests/test_arrays.py tests/test_jit.py tests/test_transforms.py

.PHONY: train test test-full test-libraries lint stubs check-stubs check-install docs

train: $(VENV)/.for-use
	$(BIN)/python examples/train_gpt.py $(ARGS)

test: $(VENV)/.for-development
	FUSELET_DEVICE=cpu $(BIN)/python -m pytest -q -n 2 --sample $(SAMPLE)
	FUSELET_DEVICE=cpu $(BIN)/python -m pytest -q -n 2 --simulate --sample $(SIMULATED_SAMPLE) $(SIMULATED)

# The whole suite on the default device, which is the GPU if there is one.
test-full: $(VENV)/.for-development
	FUSELET_DEVICE=$${FUSELET_DEVICE:-$(if $(HAS_DRIVER),gpu,cpu)} $(BIN)/python -m pytest -q -n auto --maxprocesses 8

# Scripts for Flax, Equinox and other libraries, in an environment that has no JAX.
test-libraries: $(LIBRARIES)/.ready
	FUSELET_DEVICE=$${FUSELET_DEVICE:-cpu} $(LIBRARIES)/bin/python -m pytest -q -n 2 --noconftest tests/libraries

lint: $(VENV)/.for-development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy src/fuselet examples/train_gpt.py
	$(BIN)/lint-imports

stubs: $(VENV)/.for-development
	FUSELET_DEVICE=cpu $(BIN)/python tools/stubs.py

check-stubs: $(VENV)/.for-development
	FUSELET_DEVICE=cpu $(BIN)/python tools/stubs.py --check

check-install: $(VENV)/.for-development
	tools/check_install.sh $(BIN)/python

# The manual and the API reference, as web pages in site/.
docs: $(VENV)/.for-development
	FUSELET_DEVICE=cpu $(BIN)/python -m mkdocs build --strict

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "fuselet needs Python 3.11 or later. Name one with: make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.for-use: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.$(if $(CUDA),[$(CUDA)])'
	$(BIN)/python -m compileall -q src
	@touch $@

$(VENV)/.for-development: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev$(if $(CUDA),$(COMMA)$(CUDA))]'
	$(BIN)/python -m compileall -q src
	@touch $@ $(VENV)/.for-use

$(LIBRARIES)/.ready: pyproject.toml tests/libraries/requirements.txt | $(BIN)/python
	$(BIN)/python -m venv --clear --without-pip $(LIBRARIES)
	$(BIN)/python -m pip --python $(LIBRARIES)/bin/python install -q --no-compile \
		-e '.[mpi$(if $(CUDA),$(COMMA)$(CUDA)$(COMMA)nccl)]' ./stand-ins/jax ./stand-ins/jaxlib -r tests/libraries/requirements.txt
	@touch $@
