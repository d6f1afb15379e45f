# Each target first installs what it needs: system packages with apt, and Python packages into .venv.
#
#   make             the command, as build/release/ferrule, and the Python module
#   make demo        benchmarks a ResNet-50, or MODEL=file.onnx; ARGS go to `ferrule bench`
#   make test        DEVICE=cuda runs the Python tests on a GPU
#   make test-slow   the tests that download and export pretrained models
#   make lint
#   make packages    builds the wheel, the source distribution, the archive and the .deb into dist/, and tries them

BUILD := build/release
DEMO_MODEL := build/models/resnet50.onnx
MODEL ?= $(DEMO_MODEL)
ARGS ?= --precision fp16
DEVICE ?= cpu
PYTEST := PYTHONPATH="$(CURDIR)/$(BUILD)/python" .venv/bin/pytest --device=$(DEVICE) -q -rfEs

.PHONY: all configure demo test test-slow lint packages clean
.NOTPARALLEL:

all: configure
	cmake --build $(BUILD) --target ferrule ferrule_python

configure:
	tools/setup.sh build
	cmake --preset release --log-level=NOTICE -DFERRULE_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python" $(CMAKE_ARGS)

demo: configure $(filter $(DEMO_MODEL),$(MODEL))
	cmake --build $(BUILD) --target ferrule
	$(BUILD)/ferrule bench "$(MODEL)" $(ARGS)

$(DEMO_MODEL): tools/demo_model.py | configure
	.venv/bin/python $< $@

test: configure
	tools/setup.sh test
	cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --output-on-failure --parallel $$(nproc)
	$(PYTEST) --numprocesses auto --maxprocesses 4

test-slow: all
	tools/setup.sh slow
	$(PYTEST) -m slow

lint: configure
	tools/setup.sh lint
	tools/lint.sh $(BUILD)

packages:
	tools/setup.sh packages
	tools/check_packages.sh

clean:
	rm -rf build dist
