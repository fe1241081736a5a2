PYTHON ?= python3
JOBS ?= 2
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check --editable
TYPED := build/typed/shoal
# Users' code, which has to pass both type checkers without ignores.
KERNEL_FILES := $(patsubst %,examples/%.py,saxpy nbody fluid ray_tracer ripples)

# Packages are installed uncompiled, and the tests start many interpreters.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test manual check-shaders lint drivers setup

demo: .venv/package
	$(BIN)/python examples/saxpy.py

test: setup
	@$(BIN)/python -m pytest -n $(JOBS) --dist worksteal $(ARGS)

manual: setup
	$(BIN)/mkdocs build

# Puts every shader that the tests generate before spirv-val, clang and Chromium. Matrix tiles need a recent glslang.
check-shaders: export SHOAL_CHECK_SHADERS := $(CURDIR)/build/shaders
check-shaders: export PYTHONPATH := $(CURDIR)/tests
check-shaders: setup
	rm -rf build/shaders
	$(BIN)/python -m pytest -p support.shader_audit -n $(JOBS) $(ARGS)
	PATH="$(CURDIR)/build/recent-mesa/bin:$$PATH" $(BIN)/python -m support.shader_audit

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
