# `make demo` and `make test` each set up all that they need in $(VENV).
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
DEVICE ?= cuda
MINUTES ?= 10
BIN := $(VENV)/bin

.PHONY: demo test lint docs test-gpu check-install check-onedl check-conda

$(VENV)/installed: setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[mmseg,dev]"
	bash tools/mend_opencv.sh $(BIN)/python
	touch $@

demo: $(VENV)/installed
	$(BIN)/python tools/demo.py

test: $(VENV)/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist worksteal

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/installed
	$(BIN)/python studies/write_docs.py --check
	$(BIN)/mkdocs build

test-gpu: $(VENV)/installed
	$(BIN)/python studies/check_gpu.py --device $(DEVICE) --minutes $(MINUTES)

check-install check-onedl check-conda:
	PYTHON="$(PYTHON)" TORCH="$(TORCH)" bash studies/check_stack.sh $(@:check-%=%)
