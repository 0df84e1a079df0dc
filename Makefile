PYTHON ?= python3
BIN := .venv/bin

# With UV set to uv's path, an install takes a fraction of the time. It ignores pip's settings.
ifdef UV
INSTALL = $(UV) pip install --python $(@D) --quiet --constraint constraints.txt
else
INSTALL = $(@D)/bin/python -m pip install --no-compile --quiet --constraint constraints.txt
endif

# Nothing is compiled at install, so without this each process would compile all of torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs wheel benchmark timings

demo: .venv/base
	$(BIN)/covey demo

test: .venv/dev
	$(BIN)/pytest -q -rsfE -n auto --maxprocesses 4 --dist loadgroup

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/base
	$(BIN)/python scripts/reference.py

wheel: .venv-uv/ready
	UV=.venv-uv/bin/uv scripts/check_wheel.sh $(PYTHON)

benchmark: .venv/base .venv-peers/ready
	$(BIN)/python benchmarks/speed.py

timings: .venv/dev
	$(BIN)/python benchmarks/everything.py

.venv/base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[dev]'
	touch .venv/base $@

.venv-peers/ready: benchmarks/peers.txt constraints.txt
	$(PYTHON) -m venv .venv-peers
	$(INSTALL) --requirement benchmarks/peers.txt
	touch $@

.venv-uv/ready:
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/python -m pip install --quiet uv
	touch $@
