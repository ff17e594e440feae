#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "models/files/json.h"
#include "runtime/measure/profile.h"

namespace netlap {

/// The "schema" of every JSON result. Fields may be added without a change to it.
constexpr int kSchema = 1;

/// In the order of Math.
constexpr std::array<std::string_view, 3> kMathNames = {"fp32", "tf32", "fp16"};

/// One launch. Times are seconds here and milliseconds in JSON.
struct OpRecord {
  std::string name;   ///< its first ONNX node's; `op` if it has none
  std::string layer;  ///< the framework's module, or else `name`
  std::string op;     ///< "Conv", "Pointwise", "Copy", ...
  std::string detail;
  Phase phase = Phase::Forward;
  std::vector<std::string> nodes;
  std::vector<View> inputs;
  std::vector<View> outputs;
  std::string note;  ///< why a copy, a fallback to the CPU or a rewrite is there

  std::string engine;
  std::vector<std::string> kernels;
  bool tensor_cores = false;
  bool deterministic = true;
  bool on_host = false;
  Math math = Math::Fp32;
  int64_t workspace_bytes = 0;
  Choice engine_choice;
  Choice region_choice;     ///< has no key if the launch is not part of a tuned region
  double useful_share = 1;  ///< of the multiply-adds; the rest are on padding

  double seconds = 0;  ///< its share of the step
  /// How many times longer than that its kernels ran, because others ran beside them.
  double overlap = 1;
  double flops = 0;
  int64_t bytes = 0;

  /// What its rates are taken over. Its share alone could put them above the device's peaks.
  double running_seconds() const { return seconds * overlap; }
  /// Work that tensor cores could do: a convolution, a matrix product or attention.
  bool is_product() const {
    return op.starts_with("Conv") || op.starts_with("MatMul") || op.starts_with("Attention") ||
           op.starts_with("Recurrent");
  }
};

struct Finding {
  std::string op;  ///< an OpRecord's name; empty if it is about the whole step
  std::string cause;
  std::string remedy;
  std::string kind;       ///< a stable word for scripts, such as "forced-copy"
  std::vector<int> rows;  ///< the ops concerned, as indices
  double seconds = 0;     ///< the time that they take
  double saving_seconds = 0;
  bool measured = false;  ///< the saving was timed, not estimated
};

/// Copies between the host and the device, which are not part of the step.
struct Transfers {
  int64_t upload_bytes = 0;
  double upload_seconds = 0;
  int64_t download_bytes = 0;
  double download_seconds = 0;
};

struct PortRecord {
  std::string name;
  TensorType type;
};

/// One option of a command line: its name without dashes, and its value. A flag's is "true".
struct GivenOption {
  std::string name;
  std::string value;
};

/// All that a profile found. `profile --json` writes it, and it reads back the same.
struct ProfileRecord {
  std::string model;
  DeviceInfo device;
  int threads = 0;
  std::string precision;  ///< under the model's own types, that of its inputs
  bool training = false;
  int64_t batch = 1;
  /// The options that were given and bear on the plan: each one's name, without dashes, and value.
  std::map<std::string, std::string> settings;
  /// Those, and the options that gave the weights and inputs: with `model`, they make the step.
  std::vector<GivenOption> options;
  std::vector<PortRecord> inputs;
  std::vector<PortRecord> outputs;

  StepTime step;
  Transfers transfers;
  int64_t arena_bytes = 0;
  int64_t weight_bytes = 0;    ///< with optimizer state, when training
  double compile_seconds = 0;  ///< tuning included
  double tuning_seconds = 0;

  std::string method;  ///< of the per-op times
  std::vector<OpRecord> ops;
  std::vector<Span> timeline;  ///< `Span::launch` indexes `ops`
  std::vector<Finding> findings;

  int64_t peak_bytes() const { return arena_bytes + weight_bytes; }
  /// The sum over `ops`.
  double op_seconds() const;
};

/// The least time that the device's peak rates allow for an op.
struct Roofline {
  double seconds = 0;
  bool memory_bound = false;
};

/// Nothing if the device's peak rates are unknown.
std::optional<Roofline> roofline_of(const OpRecord& op, const DeviceInfo& device);

OpRecord record_of(const OpProfile& op);
/// Sets each op's `overlap` from the timeline.
void note_overlaps(ProfileRecord& record);

/// {"median", "min", "p95", "samples"}, in milliseconds.
Json to_json(const StepTime& step);
Json to_json(const Finding& finding);
Json to_json(const OpRecord& op, const DeviceInfo& device);
Json to_json(const ProfileRecord& record);

/// Only the fields that every version writes must be there. Throws an InputError otherwise.
ProfileRecord record_from_json(const Json& json);
ProfileRecord load_record(const std::filesystem::path& path);
/// Whether an operand names such a file, and not a model.
bool is_saved_profile(const std::string& operand);
/// Throws an InputError unless its "schema" is `kSchema`.
void expect_schema(const Json& json);

}  // namespace netlap
