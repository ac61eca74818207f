PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
NATIVE := $(shell find csrc systemd -type f) CMakeLists.txt pyproject.toml
CXX_FILES := $(shell find csrc tests benchmarks -name '*.h' -o -name '*.cpp' -o -name '*.c')

.PHONY: demo test lint format setup clean

demo: setup
	$(BIN)/python examples/demo.py

test: setup $(VENV)/.dev
	@tests/install-system-packages
	$(BIN)/gemm-tuned build-hook
	$(BIN)/python -m pytest -n auto $(PYTEST_ARGS)

lint: setup $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	.ci/clang-tidy

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CXX_FILES)

setup: $(VENV)/.built

# A torch that is already installed is used as it is.
$(VENV)/.torch:
	$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -c 'import torch' 2>/dev/null || { \
	  if found=$$($(PYTHON) -c 'import torch; print(torch.__path__[0] + "/..")' 2>/dev/null); then \
	    echo "$$found" > $$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/torch.pth; \
	  else echo "Installing torch 2.13.0"; $(PIP) torch==2.13.0; fi; }
	$(PIP) scikit-build-core pybind11 setuptools-scm cmake ninja numpy
	@touch $@

$(VENV)/.built: $(VENV)/.torch $(NATIVE)
	@echo "Building the native module (the first time takes a few minutes)"
	PATH="$(abspath $(BIN)):$$PATH" $(PIP) --no-build-isolation --editable .
	@touch $@

# amdsmi goes in a folder of its own, which only the tests that need it look at.
$(VENV)/.dev: $(VENV)/.torch requirements-dev.txt
	$(PIP) -r requirements-dev.txt
	$(PIP) --no-deps --upgrade --target $(VENV)/vendor amdsmi==7.0.2
	@touch $@

clean:
	rm -rf $(VENV) build dist
