PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo lint test

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/wavescale train data=synthetic data.shape=arxiv data.scale=0.1 workers=2 \
		train.epochs=10 run=runs/demo overwrite=true

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Ray's services time out when they start on a busy machine, so their tests run alone.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --ignore tests/distributed
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/distributed
