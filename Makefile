PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint docs benchmark

demo: .venv/base
	$(BIN)/covey demo

test: .venv/dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/base
	$(BIN)/python scripts/reference.py

benchmark: .venv/base .venv-peers/ready
	$(BIN)/python benchmarks/speed.py

.venv/base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --editable .
	touch $@

.venv/dev: .venv/base
	$(BIN)/python $(INSTALL) --editable '.[dev]'
	touch $@

.venv-peers/ready: benchmarks/peers.txt constraints.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python $(INSTALL) --requirement benchmarks/peers.txt
	touch $@
