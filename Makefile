# Each target sets up what it needs in $(VENV). Only Python 3.11 or later and make are required.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint docs

demo: $(VENV)/.has-jaxbench
	$(BIN)/jaxbench run predictive_gain --out runs/predictive_gain

test: $(VENV)/.has-extra-test
	$(BIN)/pytest -n auto --maxprocesses 4 -q -m "not slow"

test-slow: $(VENV)/.has-extra-test
	$(BIN)/pytest -n auto --maxprocesses 4 -q -m slow

lint: $(VENV)/.has-extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.has-extra-docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-jaxbench: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-extra-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
