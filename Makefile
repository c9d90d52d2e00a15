PYTHON ?= python3
BIN := .venv/bin

# uv finds or downloads the interpreter that .python-version names. If uv is not on the PATH, it is
# installed into .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)

.PHONY: demo test lint docs

demo: .venv/.installed
	$(BIN)/medkco demo

test: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.installed
	$(BIN)/python scripts/generate_reference.py

# Outside the checkout, so that a pyenv shim does not look for the version in .python-version.
.uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --clear --python $$(cat .python-version) .venv

.venv/.installed: pyproject.toml .venv/pyvenv.cfg | $(UV)
	$(UV) pip install --python .venv --editable .
	touch $@

.venv/.installed-dev: pyproject.toml .venv/pyvenv.cfg | $(UV)
	$(UV) pip install --python .venv --editable '.[dev]'
	touch $@ .venv/.installed
