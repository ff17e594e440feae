// Readers that take a path get a file in the current folder, beside the capture from seeds.py.
#include <fstream>

#include "models/audio/audio_input.h"
#include "models/audio/vocabulary.h"
#include "models/data/array_dataset.h"
#include "models/files/safetensors.h"
#include "models/train/checkpoint.h"
#include "tests/fuzz/targets.h"
#include "tools/cli/shared_options.h"
#include "tools/profile/trace.h"
#include "tools/replay/capture.h"
#include "tools/report/profile_report.h"

namespace netlap::fuzz {
namespace {

/// Not `write_file`, which waits for the disk.
std::string put(const std::string& path, std::string_view bytes) {
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

void safetensors(std::string_view bytes) {
  if (parse_safetensors(bytes, "fuzzed").metadata.empty()) return;
  const Tensor rows = Tensor::full({DType::F32, {4}}, 0);
  static const BatchOrder order(make_array_dataset({{"x", rows}}, {{"x"}}, "data"), {});
  put(checkpoint_file("."), bytes);
  load_checkpoint(".", order);
}

void profile(const Json& content) {
  const ProfileRecord record = record_from_json(content);
  profile_report(record, true, kTerminal | kMarkdown);
  chrome_trace(record).dump();
  to_json(record).dump();
}

void vocabulary(std::string_view bytes) {
  const Vocabulary tokens = Vocabulary::load(put("vocab.json", bytes));
  if (tokens.size() < 1000) tokens.transcribe(Tensor::full({DType::F32, {2, tokens.size()}}, 0));
  tokens.encode("a b");
  tokens.encode(bytes);
}

}  // namespace

void json(std::string_view bytes) {
  if (bytes.substr(0, 8).ends_with('\0')) return safetensors(bytes);
  const Json content = Json::parse(bytes, "fuzzed");
  if (content.find("format")) {
    put("capture/capture.json", bytes);
    replay::load_capture("capture");
  } else if (content.find("step_ms")) {
    profile(content);
  } else if (content.find("choices")) {
    read_compile_options(Arguments().with("choices", put("choices.json", bytes)));
  } else if (content.find("sampling_rate")) {
    AudioOptions::beside(put("preprocessor_config.json", bytes));
  } else {
    vocabulary(bytes);
  }
}

}  // namespace netlap::fuzz
