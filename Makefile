# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
# TF-Agents installs on no later Python.
LEGACY_PYTHON ?= python3.11
ARGS ?=
PYTEST = .venv/bin/python -m pytest --quiet --disable-warnings --numprocesses=auto --maxprocesses=4 --dist=worksteal

.PHONY: train test test-long lint docs test-legacy

train: .venv/ready
	.venv/bin/python -m binaries.train_online --env_name=HalfCheetah-v4 $(ARGS)

test: .venv/ready-to-test
	$(PYTEST) -m 'not long' $(ARGS)

test-long: .venv/ready-to-test
	$(PYTEST) -m long $(ARGS)

lint: .venv/ready-to-test
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

docs: .venv/ready-to-test
	NO_MKDOCS_2_WARNING=1 .venv/bin/mkdocs build
	@echo "Open build/site/index.html"

test-legacy: .venv-legacy/ready
	TFRL_TEST_LEGACY=1 TF_USE_LEGACY_KERAS=1 .venv-legacy/bin/python -m pytest \
		tests/replay tests/datasets/test_real_d4rl.py $(ARGS)

.venv/ready: setup.py
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --editable .
	touch $@

.venv/ready-to-test: .venv/ready
	.venv/bin/python -m pip install --editable '.[dev,atari,litert,minari,mlflow,onnx,report,robotics,tables,tune,video,wandb]'
	touch $@

.venv-legacy/ready: setup.py Makefile
	$(LEGACY_PYTHON) -m venv .venv-legacy
	.venv-legacy/bin/python -m pip install --editable '.[tf-agents]' hypothesis pytest gym==0.23.0 termcolor
	.venv-legacy/bin/python -m pip install --no-deps d4rl==1.1
	touch $@
