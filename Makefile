# Set-up and the everyday commands. The build itself is CMakeLists.txt.
DEPS ?= $(HOME)/.cache/netlap-build
BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
BIN := $(DEPS)/venv/bin

.PHONY: build setup demo test lint wheel format clean

build: setup
	@test -e $(BUILD)/build.ninja || $(BIN)/cmake -B $(BUILD) -G Ninja -DNETLAP_DEPS=$(DEPS) $(CMAKE_FLAGS)
	@$(BIN)/cmake --build $(BUILD) -j $(JOBS) --target netlap

setup:
	@scripts/setup.sh $(DEPS) build

demo: build
	$(BUILD)/netlap profile resnet50

test: build
	@scripts/setup.sh $(DEPS) test
	@$(BIN)/cmake --build $(BUILD) -j $(JOBS)
	$(BIN)/ctest --test-dir $(BUILD) --output-on-failure
	NETLAP=$(abspath $(BUILD))/netlap PATH=$(BIN):$$PATH $(BIN)/python -m pytest -q -rs

# clang-tidy cannot read GCC's precompiled headers, so it gets a configuration without them.
lint: setup
	@scripts/setup.sh $(DEPS) lint
	@$(BIN)/cmake -B $(BUILD)/lint -G Ninja -DNETLAP_DEPS=$(DEPS) $(CMAKE_FLAGS) --log-level=NOTICE \
		-DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -DNETLAP_CCACHE=OFF
	PATH=$(BIN):$$PATH scripts/lint.sh $(BUILD)/lint

wheel: build
	@scripts/setup.sh $(DEPS) wheel
	@scripts/wheel.sh $(DEPS) $(BUILD)

format: setup
	@scripts/setup.sh $(DEPS) lint
	git ls-files '*.cpp' '*.h' '*.cuh' | xargs $(BIN)/clang-format -i
	$(BIN)/ruff format

clean:
	rm -rf $(BUILD)
