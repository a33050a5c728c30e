# vLLM has no build for anything newer than .python-version. All else also runs on a later python3.
PYTHON ?= $(if $(shell python$(shell cat .python-version) -V 2> /dev/null),python$(shell cat .python-version),python3)
BIN := .venv/bin
INSTALLED := .venv/.installed
WITH_VLLM := .venv/vllm
SITE := import sysconfig; print(sysconfig.get_path("purelib"))

.PHONY: setup demo study test test-slow test-vllm lint

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[benchmarks,deepspeed,dev]'
	touch $@

demo: setup
	$(BIN)/reflect-r1 demo --overwrite

study: setup
	$(BIN)/python -m study world

# One thread for each worker keeps the cores busier than one worker with all of them.
PYTEST = OMP_NUM_THREADS=1 $(1)/python -m pytest --numprocesses auto --maxprocesses 4

test: setup
	$(call PYTEST,$(BIN))

test-slow: setup
	$(call PYTEST,$(BIN)) -m slow --dist loadfile

# A second environment on top of the first: vLLM without its GPU libraries, and the transformers that it needs.
$(WITH_VLLM)/.installed: $(INSTALLED) tests/requirements-vllm.txt
	$(BIN)/python -m venv $(WITH_VLLM)
	echo "import site; site.addsitedir('$$($(BIN)/python -c '$(SITE)')')" > "$$($(WITH_VLLM)/bin/python -c '$(SITE)')/base.pth"
	$(WITH_VLLM)/bin/python -m pip install --requirement tests/requirements-vllm.txt
	$(WITH_VLLM)/bin/python -m pip install --no-deps vllm==0.35.0
	touch $@

# These run no model, so another transformers cannot change them.
WITHOUT_MODELS := answers bad_videos curation decoding limits protocol_files readers tables uncertainty video_zoo viewer

test-vllm: $(WITH_VLLM)/.installed
	$(WITH_VLLM)/bin/python -c 'from vllm import LLM'  # or its tests would only skip
	$(call PYTEST,$(WITH_VLLM)/bin) $(WITHOUT_MODELS:%=--ignore tests/test_%.py)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
