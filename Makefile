PYTHON ?= python3
BIN := .venv/bin
PRETEND := OMP_NUM_THREADS=1 $(BIN)/python -m tests.pretend_gpu
OLDEST_RAY := $(shell sed -n 's/.*"ray.default.>=\([0-9.]*\),.*/\1/p' pyproject.toml)
LAUNCHES := $(CURDIR)/build/launches.jsonl

.PHONY: install demo lint test test-failures test-oldest-ray test-pretend-gpu gpu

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

test-failures: .venv/.installed-dev
	OMP_NUM_THREADS=1 WAVESCALE_TEST_LARGE=1 $(BIN)/pytest -m 'large and not gpu' tests/distributed

test-oldest-ray: .venv/.installed-dev
	$(BIN)/pip install --quiet --no-deps --upgrade --target build/oldest-ray ray==$(OLDEST_RAY)
	OMP_NUM_THREADS=1 PYTHONPATH=$(CURDIR)/build/oldest-ray $(BIN)/pytest tests/distributed -m every_ray

test-pretend-gpu: .venv/.installed-dev
	mkdir -p build && rm -f $(LAUNCHES)
	WAVESCALE_TEST_LARGE=1 WAVESCALE_PRETEND_LAUNCHES=$(LAUNCHES) \
		$(PRETEND) -m pytest -m gpu --numprocesses 2 --ignore tests/distributed
	$(PRETEND) -m pytest -m gpu tests/distributed
	$(BIN)/python -m tests.pretend_gpu.compilation $(LAUNCHES)
	$(PRETEND) -m benchmarks.gpu --rehearse --out build/rehearsal

# On a machine with a GPU; HALF=1 or HALF=2 runs one half.
gpu: .venv/.installed-dev
	$(BIN)/python -m benchmarks.gpu $(if $(HALF),--half $(HALF))
