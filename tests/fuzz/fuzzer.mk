# Builds the program that run.sh starts. Code that a file's content can steer is compiled with the
# sanitizers; the rest comes from the ordinary build.
DEPS ?= $(HOME)/.cache/netlap-build
BUILD ?= build
OUT := $(BUILD)/fuzz

guided := $(wildcard \
  runtime/execute/hazards.cpp runtime/execute/plan_memory.cpp runtime/tensor/shape.cpp \
  runtime/tensor/view.cpp ops/primitives/*.cpp ops/launch/call.cpp ops/launch/loop_nest.cpp \
  graph/*.cpp graph/ir/*.cpp graph/lower/*.cpp graph/passes/*.cpp \
  models/network.cpp models/onnx/*.cpp models/onnx/operators/*.cpp models/files/*.cpp \
  models/audio/audio_input.cpp models/audio/vocabulary.cpp models/builtin/single_layer.cpp \
  models/data/idx_dataset.cpp models/data/manifest_rows.cpp models/train/checkpoint.cpp \
  $(patsubst %,tools/%.cpp,cli/arguments cli/shared_options options/* explain/range \
    profile/record* profile/short_shapes profile/trace \
    replay/capture report/op_sheet report/profile_report report/sheet report/table \
    report/terminal_text) \
  tests/fuzz/*_target*.cpp)
# Following the branches of loops over tensor data would only slow the fuzzer down.
checked := $(filter-out %/simd.cpp %/simd_kernels.cpp %/matrix.cpp,$(wildcard ops/cpu/*.cpp))
plain := tests/fuzz/main.cpp tests/fuzz/mutate_model.cpp

objects = $(1:%.cpp=$(OUT)/objects/%.o)
all_objects := $(call objects,$(guided) $(checked) $(plain))
libraries := $(foreach layer,tools models graph ops runtime,$(BUILD)/$(layer)/libnetlap_$(layer).a)
sanitize := -fsanitize=address,undefined -fno-sanitize=vptr,function

$(OUT)/fuzzer: $(all_objects) $(libraries)
	@clang++ $(sanitize) -fsanitize=fuzzer -Wl,--gc-sections $^ -o $@ \
	  $(DEPS)/lib/libonnx.a $(DEPS)/lib/libonnx_proto.a -lprotobuf -ljpeg -lpng -lminizip -lz

$(call objects,$(guided)): flags := $(sanitize) -fsanitize=fuzzer-no-link
$(call objects,$(checked)): flags := $(sanitize)

$(OUT)/objects/%.o: %.cpp
	@mkdir -p $(@D) && echo "compiling $<"
	@clang++ -std=c++20 -O1 -gline-tables-only -ffunction-sections -MMD -MP $(flags) -c $< -o $@ \
	  -I. -I$(BUILD)/models -isystem $(DEPS)/include -isystem /usr/include/eigen3 \
	  -DONNX_ML=1 -DONNX_NAMESPACE=onnx -DNDEBUG -D_GLIBCXX_ASSERTIONS \
	  -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION

-include $(all_objects:.o=.d)
