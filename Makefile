PYTHON ?= python3
JOBS ?= 2
NEW_PYTHON ?= 3.14
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check --editable
TYPED := build/typed/shoal
# Users' code, which has to pass both type checkers without ignores.
KERNEL_FILES := $(patsubst %,examples/%.py,saxpy nbody fluid ray_tracer ripples)

# Packages are installed uncompiled, and the tests start many interpreters.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-newest test-numpy test-onnx fuzz-fusion fuzz-gradients test-models model-references manual check-shaders check-stand-ins check-oldest check-chips lint drivers setup

demo: .venv/package
	$(BIN)/python examples/saxpy.py

test: setup
	@$(BIN)/python -m pytest -n $(JOBS) --dist worksteal $(ARGS)

# Runs many random programs fused and unfused, on every driver.
fuzz-fusion: setup
	SHOAL_FUSION_PROGRAMS=40 $(BIN)/python -m pytest -n $(JOBS) tests/stdlib/core/test_fusion_programs.py $(ARGS)

# Compares every function of shoal.numpy with NumPy on every device, where `make test` does so on the simulator.
test-numpy: setup
	SHOAL_TEST_THOROUGH=1 $(BIN)/python -m pytest -n $(JOBS) tests/stdlib/numpy/test_against_numpy.py $(ARGS)

# Runs all of ONNX's node tests on every device, where `make test` runs a sample, and the real models beside onnxruntime.
test-onnx: setup
	SHOAL_TEST_THOROUGH=1 $(BIN)/python -m pytest -n $(JOBS) -rP tests/api/onnx $(ARGS)

# Checks the gradients of random programs against dual numbers.
fuzz-gradients: setup
	PYTHONPATH=tests $(BIN)/python -m conformance.fuzz --kinds gradients --count 5000 --devices sim $(ARGS)

# Runs the chat and transcribe examples on every device, and their real models on every driver.
test-models: setup
	SHOAL_TEST_THOROUGH=1 $(BIN)/python -m pytest -n $(JOBS) tests/examples/test_chat_example.py tests/examples/test_transcribe_example.py $(ARGS)

# Stores anew what `transformers` computes for those tests.
model-references: setup
	$(BIN)/python -m pip install --quiet torch transformers
	PYTHONPATH=tests $(BIN)/python -m scripts.model_references

manual: setup
	$(BIN)/mkdocs build

# Puts every shader that the tests generate before spirv-val, clang and Chromium. Matrix tiles need a recent glslang.
check-shaders: export SHOAL_CHECK_SHADERS := $(CURDIR)/build/shaders
check-shaders: export PYTHONPATH := $(CURDIR)/tests
check-shaders: setup
	rm -rf build/shaders
	$(BIN)/python -m pytest -p support.shader_audit -n $(JOBS) $(ARGS)
	PATH="$(CURDIR)/build/recent-mesa/bin:$$PATH" $(BIN)/python -m support.shader_audit

# The selftest on SwiftShader, on narrow lavapipe, and under other devices' targets.
check-stand-ins: setup
	$(BIN)/python scripts/check_stand_ins.py --jobs $(JOBS) $(ARGS)

# The tests, on the simulator, with the newest NumPy and other packages. Those have no release for the oldest Python.
test-newest:
	micromamba create --yes --quiet --prefix $(CURDIR)/build/newest --channel conda-forge python=$(NEW_PYTHON) pip
	build/newest/bin/python -m pip install --quiet --no-compile --disable-pip-version-check --editable '.[dev]'
	SHOAL_TEST_DEVICES=sim+plain build/newest/bin/python -m pytest -n $(JOBS) --dist worksteal $(ARGS)

check-oldest: | $(BIN)/pip
	$(BIN)/python scripts/check_oldest.py $(ARGS)

# Compiles the library for AMD's, Apple's and Intel's GPUs, and reports registers and spills.
check-chips: setup
	scripts/install-chip-compilers.sh
	$(BIN)/python scripts/check_chips.py $(ARGS)

lint: | $(BIN)/mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@$(BIN)/python scripts/link_typed.py $(TYPED)
	$(BIN)/mkdocs build
	$(BIN)/mypy
	$(BIN)/mypy $(KERNEL_FILES)
	PYRIGHT_PYTHON_IGNORE_WARNINGS=1 $(BIN)/pyright $(KERNEL_FILES)

drivers:
	scripts/install-drivers.sh
	scripts/install-recent-mesa.sh

setup: .venv/installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Shoal needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv .venv

.venv/package: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[dev]'
	touch .venv/package $@

$(BIN)/mypy:
	$(MAKE) setup
