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
constexpr std::array<std::string_view, 5> kMathNames = {"fp32", "tf32", "fp16", "int8", "fp8"};

/// One launch, measured now or read from a saved profile. Times are seconds here and milliseconds
/// in JSON.
struct OpRecord : OpProfile {
  /// The time for which its kernels ran, divided by `seconds`. It is above 1 if other ops ran
  /// concurrently, since `seconds` is only its share of that time.
  double overlap = 1;

  /// The name of its main ONNX node, or of its op if it has no node.
  std::string name() const;
  /// The framework's module, or else `name()`.
  std::string layer() const;
  /// The names of all ONNX nodes whose work it does, the main one first.
  std::vector<std::string> nodes() const;
  Phase phase() const { return info.origin.phase(); }
  /// The fraction of its multiply-adds that are not on padding.
  double useful_share() const;

  /// The time to compute rates from. With `seconds` they could exceed the device's peaks.
  double running_seconds() const { return seconds * overlap; }
  /// Work that tensor cores could do: a convolution, a matrix product, attention or a recurrence.
  bool is_product() const;
};

/// One option of a command line: its name without dashes, and its value. A flag's is "true".
struct GivenOption {
  std::string name;
  std::string value;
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
  /// Each is a remedy by itself. An empty value leaves the option out. These are not saved.
  std::vector<GivenOption> options_to_try;
};

/// A change that `profile --try` made, and timed in turns with the step as it was.
struct TriedRemedy {
  std::string change;          ///< "--precision fp16"
  std::optional<int> finding;  ///< the index of the one that suggested it
  double before_seconds = 0;
  double after_seconds = 0;
  bool per_sample = false;  ///< the batch has changed, so the speed-up is that of one sample
  double speedup = 1;
  double spread = 1;  ///< the 95% confidence interval is within this factor of the speed-up
  std::optional<double> output_error;
  std::string failure;       ///< why it could not be tried; empty if it was
  bool layer_alone = false;  ///< the times are those of one layer, and not of the step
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

/// What `profile --decode` found. A token's time includes the transfers and the choice of token.
struct Decoding {
  std::vector<int64_t> tokens;  ///< of the first sequence
  int64_t prompt_tokens = 0;
  double cold_seconds = 0;  ///< for the first generation, which made the plans
  int64_t plans = 0;
  StepTime first_token;  ///< with the encoder, if there is one
  StepTime later_token;
};

/// The cost of a call whose shape the model had not seen.
struct NewShape {
  PortRecord input;
  double compile_seconds = 0;  ///< tuning included; 0 if an earlier plan served
  double tuning_seconds = 0;
};

/// All that a profile found. `profile --json` writes it, and it reads back the same.
struct ProfileRecord {
  std::string model;
  DeviceInfo device;
  int threads = 0;
  std::string precision;  ///< if no precision was asked for, that of the inputs
  bool training = false;
  int64_t batch = 1;
  /// The precision, tuning and training options that were given, by name without dashes.
  std::map<std::string, std::string> settings;
  /// Those and the device, model and input options. With `model`, they reproduce the step.
  std::vector<GivenOption> options;
  std::vector<PortRecord> inputs;
  std::vector<PortRecord> outputs;

  StepTime step;
  Transfers transfers;
  int64_t arena_bytes = 0;
  int64_t weight_bytes = 0;    ///< with optimizer state, when training
  double compile_seconds = 0;  ///< tuning included
  double tuning_seconds = 0;
  std::optional<Decoding> decoding;
  std::vector<NewShape> new_shapes;

  std::string method;  ///< how the per-op times were measured
  std::vector<OpRecord> ops;
  std::vector<Span> timeline;  ///< `Span::launch` indexes `ops`
  std::vector<Finding> findings;
  std::optional<std::vector<TriedRemedy>> tried;  ///< with --try

  bool device_was_shared = false;       ///< while the step was timed
  bool random_inputs_set_work = false;  ///< made-up values decided a size or a branch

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

/// Sets each op's `overlap` from the timeline.
void compute_overlaps(ProfileRecord& record);

/// {"median", "min", "p95", "samples"}, in milliseconds.
Json to_json(const StepTime& step);
Json to_json(const Finding& finding);
Json to_json(const OpRecord& op, const DeviceInfo& device);
Json to_json(const ProfileRecord& record);

/// Throws an InputError if a field that every release has written is missing. Others are optional.
ProfileRecord record_from_json(const Json& json);
ProfileRecord load_record(const std::filesystem::path& path);
/// Whether a command's operand names a saved profile rather than a model.
bool is_saved_profile(const std::string& operand);
/// Throws an InputError unless its "schema" is `kSchema`.
void expect_schema(const Json& json);

}  // namespace netlap
