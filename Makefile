PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# One process more than there are cores fills the time that tests spend waiting. With worksteal, a
# file's tests mostly stay in one process and share their fixtures.
PYTEST = $(BIN)/python -m pytest -n $$(($$(nproc) + 1)) --dist worksteal
BUILDERS := scikit-build-core pybind11 setuptools-scm cmake ninja
GPU_TESTERS := pytest pytest-timeout hypothesis
NATIVE := $(shell find csrc systemd -type f) CMakeLists.txt pyproject.toml \
  tuned/hook/startup/gemm-tuned.pth tuned/hook/startup/_gemm_tuned_startup.py
DECLARED = $(shell $(PYTHON) -c 'import tomllib; \
  print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"])')
TORCH = $(patsubst %,'%',$(filter torch%,$(DECLARED)))
BESIDES_TORCH = $(patsubst %,'%',$(filter-out torch%,$(DECLARED)))
CXX_FILES := $(shell find csrc tests benchmarks -name '*.h' -o -name '*.cpp' -o -name '*.c')

# With a folder from `make wheels`, setting up fetches nothing.
ifneq ($(wildcard wheels/*.whl),)
setup gpu-setup: export PIP_NO_INDEX := 1
setup gpu-setup: export PIP_FIND_LINKS := $(abspath wheels)
endif

.DEFAULT_GOAL := demo
.PHONY: demo test test-quick test-all test-setup conformance gpu-check gpu-setup wheels lint \
  format setup dist clean

demo: setup
	$(BIN)/python examples/demo.py

test: test-setup
	$(PYTEST) -m "not extended" $(PYTEST_ARGS)

test-quick: test-setup
	$(PYTEST) -m "not extended and not slow" $(PYTEST_ARGS)

test-all: test-setup $(VENV)/.dev $(VENV)/.vendor
	@tests/install-system-packages
	$(PYTEST) $(PYTEST_ARGS)

# For another torch, name a Python that has it and a new folder: PYTHON=... VENV=...
conformance: test-setup
	$(PYTEST) tests/conformance $(PYTEST_ARGS)

test-setup: setup $(VENV)/.tests $(VENV)/.packagers
	$(BIN)/gemm-tuned build-hook

# STAGES names some of the stages, and may hold options: see benchmarks/gpu_check.py --help.
gpu-check:
	@$(PYTHON) benchmarks/gpu_check.py $(STAGES)

gpu-setup: setup $(VENV)/.testers
	$(BIN)/gemm-tuned build-hook

# A manylinux wheel, with the hook for this torch inside. torch's libraries stay out of it, and so
# does libgomp: a copy of our own would be a second pool of threads beside torch's.
DIST ?= dist
TORCHS_LIBRARIES := libgomp.so.1 libc10.so libtorch_cpu.so libtorch_cuda.so
dist: export PATH := $(abspath $(BIN)):$(PATH)
dist: setup $(VENV)/.packagers
	@plain=$$(mktemp -d) && trap 'rm -rf "$$plain"' EXIT && \
	  hook=$$($(BIN)/gemm-tuned build-hook) && \
	  GEMM_TUNED_DIST_HOOK="$$hook" $(BIN)/python -m pip wheel --quiet --disable-pip-version-check \
	    --no-deps --no-build-isolation --wheel-dir "$$plain" . && \
	  rm -f "$(DIST)"/gemm_tuned-*.whl && \
	  $(BIN)/python -m auditwheel repair $(addprefix --exclude ,$(TORCHS_LIBRARIES)) \
	    --wheel-dir "$(DIST)" "$$plain"/*.whl

# What gpu-check needs besides torch, for a machine that has no network and Python FOR_PYTHON.
FOR_PYTHON ?= 3.12
wheels:
	rm -rf wheels
	$(PYTHON) -m pip download --quiet --only-binary :all: --python-version $(FOR_PYTHON) \
	  --dest wheels $(BUILDERS) $(GPU_TESTERS) $(BESIDES_TORCH)

lint: setup $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/floors csrc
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
	  else echo "Installing torch 2.13.0"; $(PIP) torch==2.13.0 numpy; fi; }
	$(PIP) $(BUILDERS)
	@touch $@

# pip is never asked about a torch that is new enough, because it may put another in its place.
$(VENV)/.built: $(VENV)/.torch $(NATIVE)
	@$(BIN)/python -c 'import sys, torch; from packaging.requirements import Requirement; \
	  sys.exit(not Requirement(sys.argv[1]).specifier.contains(str(torch.__version__), True))' \
	  $(TORCH) || $(PIP) $(TORCH)
	$(PIP) $(BESIDES_TORCH)
	@echo "Building the native module (the first time takes a few minutes)"
	PATH="$(abspath $(BIN)):$$PATH" $(PIP) --no-deps --no-build-isolation --editable .
	@touch $@

$(VENV)/.tests: $(VENV)/.torch tests/requirements.txt
	$(PIP) -r tests/requirements.txt
	@touch $@

$(VENV)/.dev: $(VENV)/.tests requirements-dev.txt
	$(PIP) -r requirements-dev.txt
	@touch $@

$(VENV)/.packagers: $(VENV)/.torch
	$(PIP) auditwheel patchelf
	@touch $@

$(VENV)/.testers: $(VENV)/.torch
	$(PIP) $(GPU_TESTERS)
	@touch $@

# The GPU vendors' packages go in a folder of their own, which only some tests look at.
$(VENV)/.vendor: $(VENV)/.torch tests/requirements-vendor.txt
	$(PIP) --no-deps --upgrade --target $(VENV)/vendor -r tests/requirements-vendor.txt
	@touch $@

clean:
	rm -rf $(VENV) build dist wheels gpu-check
