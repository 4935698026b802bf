PYTHON ?= python3
# The release that the tests and benchmarks ran on. Any from 2.11 works.
TORCH ?= torch==2.13.0
TORCH_WITH_VISION ?= torch==2.14.1 torchvision==0.29.1

ENCODERS := .venv-encoders
OLDEST := .venv-oldest/site-packages
BIN := .venv/bin
INSTALLED := .venv/.installed
ifeq ($(shell uname),Linux)
ON_SCREEN := xvfb-run -a -s "-screen 0 1600x1000x24"
endif

.PHONY: demo docs install lint test test-viewer test-tasks test-engine test-encoders test-oldest-viewer

demo: $(INSTALLED)
	@if [ -n "$$DISPLAY$$WAYLAND_DISPLAY" ]; then sh scripts/system-packages.sh viewer; fi
	$(BIN)/tomoloop demo

# Two parts at a time on one thread each, which is quicker than one on two. The longest go first.
test: $(INSTALLED)
	@sh scripts/system-packages.sh tests
	OMP_NUM_THREADS=1 $(MAKE) -j2 lint test-viewer test-tasks test-engine test-encoders test-oldest-viewer

test-viewer: $(INSTALLED)
	$(ON_SCREEN) $(BIN)/pytest -q tests/gui

test-tasks: $(INSTALLED)
	$(BIN)/pytest -q tests/tasks

test-engine: $(INSTALLED)
	$(BIN)/pytest -q --ignore tests/gui --ignore tests/tasks

# The other Qt binding and the oldest napari, laid over the usual environment.
test-oldest-viewer: $(OLDEST)/.installed
	PYTHONPATH=$(abspath $(OLDEST)) QT_API=pyside6 PYTEST_QT_API=pyside6 $(ON_SCREEN) \
		$(BIN)/pytest -q tests/gui -k "whole_loop or hides or fits or garbage or closing or lacking"

# The encoders need torchvision, so they get an environment with a torch that it fits.
test-encoders: $(ENCODERS)/.installed
	$(ENCODERS)/bin/pytest -q tests/encoders

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/npe2 validate --imports napari.yaml | grep "valid!"

docs: $(INSTALLED)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[gui,neurons,slurm,zarr,dev]"
	touch $@

$(OLDEST)/.installed: $(INSTALLED)
	rm -rf $(OLDEST)
	$(BIN)/pip install --quiet --target $(OLDEST) PySide6-Essentials
	$(BIN)/pip install --quiet --target $(OLDEST) --no-deps napari==0.9.2
	touch $@

$(ENCODERS)/.installed: pyproject.toml
	$(PYTHON) -m venv $(ENCODERS)
	$(ENCODERS)/bin/pip install --quiet $(TORCH_WITH_VISION) pytest hypothesis --editable ".[encoders]"
	$(ENCODERS)/bin/python -c "import segmentation_models_pytorch"
	touch $@
