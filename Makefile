# Each target sets up what it needs, in .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint notebooks wheel-check

demo: .venv/has-plot
	$(BIN)/emulator demo -o demo --overwrite

test: .venv/has-dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup -m "not notebooks"

notebooks: .venv/has-dev
	$(BIN)/pytest -m notebooks

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel-check: .venv/has-dev
	$(BIN)/python .ci/check_wheel.py

.venv/has-%: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12 ...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
