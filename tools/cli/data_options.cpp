#include "tools/cli/data_options.h"

#include <array>

#include "models/data/array_dataset.h"
#include "runtime/base/text.h"
#include "tools/cli/shared_options.h"
#include "tools/options/option_value.h"

namespace netlap {
namespace {

/// Keeps products of sizes far from overflow.
constexpr int64_t kLargestBatch = 1'000'000'000;

}  // namespace

OptionGroup data_options() {
  return {
      "Data",
      {{"data", "PATH", "An .npz file, IDX files, a folder of images a class, or a manifest"},
       {"batch", "N", "Samples a batch (default: 32, or what the model fixes)"},
       {"target", "NAME", "The array of labels in an .npz or .safetensors file (default: target)"},
       {"vocab", "FILE", "The tokens of a manifest's texts, for --loss ctc"},
       {"folders-are-classes", "",
        "Take the subfolders for classes, even if they look like splits"},
       {"max-unreadable", "N", "Unreadable samples to skip in an epoch (default: 1%, or a few)"},
       {"workers", "N", "Threads that read and decode (default: from the free cores)"}}};
}

DataSources read_data_sources(const Arguments& arguments, std::string_view command) {
  if (!arguments.has("data")) fail("{} needs --data PATH", command);
  DataSources sources{arguments.text("data"), arguments.text("validation")};
  sources.image = read_input_sources(arguments).image;
  sources.folders_are_classes = arguments.has("folders-are-classes");
  sources.most_unreadable = read_most_unreadable(arguments);
  sources.target = arguments.text("target");
  if (!sources.target.empty() && !holds_arrays(sources.training)) {
    fail("--target names an array, so --data must be an .npz or .safetensors file, or .npy files");
  }
  if (!arguments.has("vocab")) return sources;
  sources.vocabulary = Vocabulary::load(arguments.text("vocab"));
  sources.audio = AudioOptions::beside(arguments.operands[0]);
  sources.audio.rate = arguments.integer("sample-rate", sources.audio.rate, 1000, 384000);
  sources.audio.normalize &= !arguments.has("no-normalize");
  return sources;
}

Batching read_batching(const Arguments& arguments, const Network& network) {
  Batching batching{.shuffle = false,
                    .augment = false,
                    .seed = static_cast<uint64_t>(arguments.integer("seed", 0))};
  batching.size = arguments.integer("batch", batching.size, 1, kLargestBatch);
  for (const Signature& input : network.inputs()) {
    if (!input.shape || input.shape->empty() || !input.shape->front().size) continue;
    const int64_t fixed = *input.shape->front().size;
    if (fixed < 1 || (arguments.has("batch") && batching.size != fixed)) {
      fail("--batch is {}, but input \"{}\" is {}; export the model with a dynamic first axis",
           batching.size, input.name, to_string(input));
    }
    batching.size = fixed;
    batching.fixed_size = true;
  }
  return batching;
}

int read_workers(const Arguments& arguments) {
  return static_cast<int>(arguments.integer("workers", 0, 1, 256));
}

Option decode_option() {
  return {"decode", "auto|cpu|gpu", "Where JPEG files are decoded (default: auto, on both)"};
}

JpegDecoding read_decoding(const Arguments& arguments) {
  const JpegDecoding automatic =
      arguments.has("deterministic") ? JpegDecoding::Cpu : JpegDecoding::Shared;
  const OptionValue where{"decode", arguments.text("decode", "auto")};
  return std::array{automatic, JpegDecoding::Cpu,
                    JpegDecoding::Gpu}[where.one_of({"auto", "cpu", "gpu"})];
}

std::optional<int64_t> read_most_unreadable(const Arguments& arguments) {
  if (!arguments.has("max-unreadable")) return std::nullopt;
  return arguments.integer("max-unreadable", 0);
}

}  // namespace netlap
