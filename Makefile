PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs benchmark

demo: .venv/.user
	$(BIN)/python demos/first_model.py $(if $(DATA),"$(DATA)")

test: .venv/.developer
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/.developer
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# The gallery runs every demo in full, which takes about ten minutes. QUICK=1 runs their quick modes.
docs: .venv/.documenter
	rm -rf docs/api docs/gallery build/html
	QUICK=$(QUICK) $(BIN)/sphinx-build --fail-on-warning --quiet docs build/html

# Runs benchmarks/$(NAME).py. The peers need older libraries, so they get an environment of their own.
benchmark: .venv-peers/.ready
	.venv-peers/bin/python benchmarks/$(or $(NAME),firreg_speed).py $(ARGS)

.venv/.user: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/.developer: setup.cfg requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@ .venv/.user

.venv/.documenter: .venv/.developer docs/requirements.txt
	$(BIN)/pip install --quiet -r docs/requirements.txt
	touch $@

.venv-peers/.ready: setup.cfg benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet -e . -r benchmarks/requirements.txt
	touch $@
