# Each target first installs what it needs: into the active conda environment, else into .venv.
.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
.NOTPARALLEL:
.PHONY: help all plan doctor book notebook lab test test-book test-slow test-cuda bench lint install

PYTHON ?= python3

# conda activates `base` unasked, so that one is left alone.
ifneq ($(and $(CONDA_PREFIX),$(filter-out base,$(CONDA_DEFAULT_ENV))),)
ENVIRONMENT := $(CONDA_PREFIX)
else
ENVIRONMENT := .venv
endif
python := "$(ENVIRONMENT)/bin/python"

# Users' values reach commands through the environment, so the shell never reads them as code.
override PARAMS := $(value PARAMS)
override PROFILE := $(value PROFILE)
override HOURS := $(value HOURS)
export PROFILE NAME PARAMS PARTITION TIME DEVICE WORKERS HOURS
ifneq ($(PARTITION),)
override PROFILE := $(or $(PROFILE),paper)
else  # as variables, these two also reach the notebooks
ifneq ($(DEVICE),)
export OODPAPER_DEVICE := $(value DEVICE)
endif
ifneq ($(WORKERS),)
export OODPAPER_WORKERS := $(value WORKERS)
endif
endif
profile := $(if $(PROFILE),--profile "$$PROFILE")
params := $(if $(PARAMS),--params "$$PARAMS")
budget := $(if $(HOURS),--hours "$$HOURS" --leave-time-for-book)
cluster := $(if $(PARTITION),--partition "$$PARTITION" $(if $(TIME),--time "$$TIME") \
  $(if $(DEVICE),--device "$$DEVICE") $(if $(WORKERS),--workers "$$WORKERS"))

# A thread each: workers whose threads compete for the cores take twice as long.
two_workers := OMP_NUM_THREADS=1 $(python) -m pytest -n 2 --dist loadfile

help:  ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-10s %s\n", $$1, $$2}' Makefile
	@echo
	@echo '  PROFILE=paper|deep|cpu|demo  the scale; default: paper on a CUDA GPU, else demo'
	@echo '  PROFILE=my_study.py:profile  your own detectors, networks and images'
	@echo '  PARAMS="seeds=[0] epochs=5"  other parameters, for all, plan, book or notebook'
	@echo '  HOURS=1                      end `make all` in time, with a book of what has finished'
	@echo '  DEVICE=cuda:1 WORKERS=1      the devices, and the workers on each'
	@echo '  PARTITION=name TIME=minutes  train on a SLURM cluster'

all: install-book install-timm install-transformers $(if $(PARTITION),install-slurm)  ## Reproduce the study, and build the book from your runs
	@failed=$$(mktemp -d) && trap 'rm -rf "$$failed"' EXIT && export _OODPAPER_FAILED_DOWNLOADS="$$failed" \
	  && $(python) -m oodpaper run $(profile) $(params) $(budget) $(cluster) \
	  && $(python) -m oodpaper book --source $(if $(HOURS),finished,runs) $(profile) $(params)

plan: install-book install-timm install-transformers  ## Say what `make all` has left to do, and how long it should take
	@$(python) -m oodpaper plan $(profile) $(params)

doctor: install-book  ## Check this machine, and print a report to paste into a bug report
	@$(python) -m oodpaper doctor

book: install-book  ## Build the book from the committed rows, with no download or training
	@$(python) -m oodpaper book $(profile) $(params)

notebook: install-book install-timm install-transformers  ## Re-execute one: NAME=low_data PARAMS="temperature=50"
	@$(python) -m oodpaper notebook "$$NAME" --params "$$PARAMS" $(profile)

lab: install-lab install-timm install-transformers  ## Open the notebooks in JupyterLab
	$(python) -m jupyterlab notebooks

test: install-test  ## Run the quick tests, offline
	$(two_workers) -m "not book and not slow and not cuda"

test-book: install-test  ## Run the tests that execute notebooks, build the book or open a browser
	$(two_workers) -m "book and not slow"

test-slow: install-test  ## Run the long tests: repeated kills, a local SLURM, large models
	$(python) -m pytest -m "slow and not cuda" -rs

test-cuda: install-test  ## Run the tests that need a CUDA GPU
	$(python) -m pytest -m cuda -rs

bench: install-test  ## Measure the speed targets, on an otherwise idle machine
	$(python) -m tests.benchmarks

lint: install-test  ## Run ruff and mypy
	$(python) -m ruff check .
	$(python) -m ruff format --check .
	$(python) -m mypy

install: install-test  ## Install everything that the other targets need, but JupyterLab

# Installs one extra, and again only when pyproject.toml has changed.
install-%:
	@test -x "$(ENVIRONMENT)/bin/pip" || { \
	  $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed; name one with PYTHON=")' \
	  && $(PYTHON) -m venv .venv; }
	@stamp="$(ENVIRONMENT)/.oodpaper-$*"; cmp -s pyproject.toml "$$stamp" || { \
	  echo "Installing oodpaper[$*] into $(ENVIRONMENT). The first time takes a few minutes."; \
	  $(python) -m pip install --quiet --disable-pip-version-check --editable ".[$*]" \
	  && for extra in $* $(if $(filter test,$*),book keras onnx slurm timm transformers); do \
	    cp pyproject.toml "$(ENVIRONMENT)/.oodpaper-$$extra"; done; }
