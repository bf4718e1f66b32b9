# CUDA targets. docs/cuda.md says what each one shows.
CUDA_PYTHON := .venv-cuda/bin/python
KIT := build/gpu-kit
SUITE ?= $(firstword $(wildcard $(KIT)/suite) build/suite/gpu)
OUT ?= build/gpu-check

.PHONY: test-cuda gpu-check gpu-rehearsal gpu-kit

test-cuda: .venv-cuda/installed
	$(CUDA_PYTHON) -m pytest tests/cuda --numprocesses=auto --dist=worksteal $(PYTEST_ARGS)

ifeq ($(wildcard $(KIT)/wheels),)
gpu-check: .venv-cuda/installed build/suite
	$(CUDA_PYTHON) -m scripts.gpu_check $(PARTS) --suite $(SUITE) --out $(OUT) $(CHECK_ARGS)
else
# Offline: JAX and Triton are the machine's own, the rest comes from the kit, and the project from this tree.
SOURCES := $(abspath client compiler migrations schemas service store worker build/gpu-site)
gpu-check: build/gpu-site
	PYTHONPATH=$(subst $() ,:,$(SOURCES)) \
		$(PYTHON) -m scripts.gpu_check $(PARTS) --suite $(SUITE) --out $(OUT) $(CHECK_ARGS)

build/gpu-site: $(wildcard $(KIT)/wheels/*.whl)
	rm -rf $@
	$(PYTHON) -m pip install --quiet --no-index --no-deps --target $@ $(KIT)/wheels/*.whl
endif

gpu-rehearsal: build/suite
	.venv/bin/python -m scripts.gpu_check $(PARTS) --platform cpu --suite build/suite/cpu --out $(OUT) $(CHECK_ARGS)

gpu-kit: build/suite
	.venv/bin/python -m scripts.gpu_kit $(KIT) --suite build/suite/gpu

.venv-cuda/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-cuda
	$(CUDA_PYTHON) -m pip install --quiet --constraint constraints.txt --editable '.[cuda]' hypothesis 'pytest>=9' pytest-xdist
	touch $@
