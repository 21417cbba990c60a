# `make demo` and `make test` do all set-up on a fresh machine. PYTHON must be 3.11 to 3.13.
PYTHON ?= python3
VENV ?= .venv
PIP = $(VENV)/bin/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test

demo: $(VENV)/.installed
	$(VENV)/bin/python -m runner env=auction policy=ppo

# Where Python may not write bytecode, each of the tests' many processes would compile the source.
test: $(VENV)/.installed-dev
	$(VENV)/bin/python -m compileall -q runner envs
	$(VENV)/bin/python -m pytest -m "not slow" -n 2 --dist worksteal

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(PIP) torch
	$(PIP) --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(PIP) --editable ".[dev]"
	touch $@
