PYTHON ?= python3
# The release that the tests and benchmarks ran on. Any from 2.11 works.
TORCH ?= torch==2.13.0
TORCH_WITH_VISION ?= torch==2.14.1 torchvision==0.29.1

ENCODERS := .venv-encoders
BIN := .venv/bin
INSTALLED := .venv/.installed
ifeq ($(shell uname),Linux)
ON_SCREEN := xvfb-run -a -s "-screen 0 1600x1000x24"
endif

.PHONY: demo docs test test-encoders install lint

demo: $(INSTALLED)
	@if [ -n "$$DISPLAY$$WAYLAND_DISPLAY" ]; then sh scripts/system-packages.sh viewer; fi
	$(BIN)/tomoloop demo

test: lint
	@sh scripts/system-packages.sh tests
	$(ON_SCREEN) $(BIN)/pytest
	$(MAKE) test-encoders

# The encoders need torchvision, so they get an environment with a torch that it fits.
test-encoders: $(ENCODERS)/.installed
	$(ENCODERS)/bin/pytest tests/encoders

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

$(ENCODERS)/.installed: pyproject.toml
	$(PYTHON) -m venv $(ENCODERS)
	$(ENCODERS)/bin/pip install --quiet $(TORCH_WITH_VISION) pytest hypothesis --editable ".[encoders]"
	$(ENCODERS)/bin/python -c "import segmentation_models_pytorch"
	touch $@
