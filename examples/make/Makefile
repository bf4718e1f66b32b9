# make            lower, tune and run the model, and record its config in fusetune.lock
# make LOCKED=1   the same without tuning: build exactly what fusetune.lock records, or fail
#
# Tuning happens on FUSETUNE_SERVER if that is set, and otherwise on this machine.

PYTHON ?= python3
BUDGET ?= 10

.DELETE_ON_ERROR:
.PHONY: run clean

run: build/model.tuned
	$(PYTHON) model.py run $<

build/model.mlir: model.py
	mkdir -p build
	$(PYTHON) model.py lower $@

build/model.tuned: build/model.mlir $(if $(LOCKED),fusetune.lock)
	$(PYTHON) -m fusetune tune $< -o $@ --budget $(BUDGET) --lock fusetune.lock $(if $(LOCKED),--locked)

clean:
	rm -rf build
