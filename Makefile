# Needs make, a C compiler and the Python in .python-version. Each target does its own set-up.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
OLDEST_PYTHON ?= 3.11
VENV ?= .venv
LOWEST ?= $(VENV)/lowest
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
INSTALL_LOWEST := $(BIN)/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/lowest.txt

.PHONY: demo install test test-oldest test-lowest lint benchmark constraints

demo: install
	$(BIN)/conebench run

install: $(VENV)/.installed

test: $(VENV)/.developer
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

# The demo and a paired run on the oldest supported Python, with no extra installed, and each dependency at
# the lowest version that pyproject.toml allows.
test-oldest: $(LOWEST)/.installed
	tests/run_commands.sh $(abspath $(LOWEST))/bin/conebench

# Every test in that environment, with the extras.
test-lowest: $(LOWEST)/.developer
	$(LOWEST)/bin/pytest --numprocesses 2 --dist worksteal $(ARGS)

lint: $(VENV)/.developer
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/shellcheck .ci/run tests/*.sh launch/*.sh launch/*.sbatch

benchmark: $(VENV)/.developer
	$(BIN)/pytest tests/benchmarks $(ARGS)

# PyTorch pins its own CUDA libraries, if its build has any.
constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml --output-file constraints.txt
	sed -i.old -E '/^(cuda-|nvidia-|triton)/d' constraints.txt && rm constraints.txt.old

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "Ray needs Python 3.11 to 3.14: set PYTHON=")'
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.developer: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[test,lint]'
	@touch $@ $(VENV)/.installed

$(LOWEST)/.installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --seed --no-project --python $(OLDEST_PYTHON) $(LOWEST)
	sed -nE '/^dependencies/,/^]/ s/^ *"([a-z0-9-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml >$(LOWEST)/lowest.txt
	$(INSTALL_LOWEST) --editable .
	@touch $@

$(LOWEST)/.developer: $(LOWEST)/.installed
	$(INSTALL_LOWEST) --editable '.[test]'
	@touch $@
