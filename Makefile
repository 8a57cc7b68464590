PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint reference

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/fedmast run demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest

reference: install
	printf '# Reference\n\nEvery name and setting, as `fedmast list` prints them. `make reference` writes this page.\n' > docs/reference.md
	FEDMAST_DATA=/dev/null $(BIN)/fedmast list --markdown >> docs/reference.md
