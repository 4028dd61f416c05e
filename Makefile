PYTHON ?= python3
BIN := .venv/bin
# One thread for each test process: the tests are small, and run side by side.
ONE_THREAD := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

.PHONY: demo test lint docs install-check experiments gpu peers benchmarks

demo: .venv/ready
	$(BIN)/python -m experiments.demo

test: .venv/ready
	$(ONE_THREAD) $(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadscope

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/ready
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

install-check: .venv/ready
	bash .ci/install-check $(BIN)/python

experiments: .venv/ready
	$(BIN)/python -m experiments

gpu: .venv/ready
	$(BIN)/pytest -q -m cuda
	$(BIN)/python -m experiments.benchmarks gpu

peers: .peers/ready

benchmarks: .venv/ready .peers/ready
	$(BIN)/python -m experiments.benchmarks $(NAMES)

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@

.peers/ready: experiments/benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .peers
	.peers/bin/pip install -q -r $<
	touch $@
