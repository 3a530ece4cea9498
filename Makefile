# make install | demo | test | unit-test | slurm-test | docs. docs/install.md describes the variables.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch
TORCH_INDEX ?=

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
FAIRSEQ := $(shell grep -o 'fairseq-fixed==[0-9.]*' pyproject.toml)
SOURCES := $(shell find synclm_fairseq synclm_compat setup.py -name __pycache__ -prune -o -type f -print)

.PHONY: install demo test unit-test slurm-test docs

install: $(VENV)/installed

demo: install
	$(BIN)/synclm demo

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2 --dist worksteal

unit-test: install
	$(BIN)/pytest -m unit --numprocesses 2

slurm-test: install
	$(BIN)/pytest --verbose tests/end_to_end/slurm_checks.py

docs: install
	PYTHONPATH=. $(BIN)/python docs/generate_options.py

# fairseq compiles against torch. With build isolation, pip would download a second torch.
$(VENV)/fairseq-installed:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) \
		and "Python 3.15 or later is required. Set PYTHON, as in: make install PYTHON=python3.15")'
	$(PYTHON) -m venv $(VENV)
	$(PIP) --upgrade pip setuptools wheel cython numpy
	$(PIP) '$(TORCH)' $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX))
	$(PIP) --no-build-isolation --no-deps $(FAIRSEQ)
	touch $@

# Not an editable install: fairseq would not find `--user-dir synclm_fairseq` from other directories.
$(VENV)/installed: $(VENV)/fairseq-installed pyproject.toml $(SOURCES)
	rm -rf build
	$(PIP) '.[test]'
	rm -rf build synclm_fairseq.egg-info
	touch $@
