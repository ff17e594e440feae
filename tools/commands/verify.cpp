#include <algorithm>
#include <array>

#include "models/files/input_sizes.h"
#include "models/model.h"
#include "models/onnx/test_data.h"
#include "ops/launch/open_backend.h"
#include "tools/cli/command.h"
#include "tools/cli/shared_options.h"
#include "tools/cli/terminal.h"
#include "tools/profile/record.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

/// In the order of Status.
constexpr std::array<const char*, 4> kVerdicts = {"passed", "failed", "refused", "faulted"};

struct Outcome {
  Status status = Status::Done;
  std::string message;
  double largest_error = 0;
};

bool is_random(const Program& program) {
  return std::ranges::find(program.buffers, kRandomState, &Buffer::name) != program.buffers.end();
}

struct Checker {
  std::shared_ptr<Backend> backend;
  CompileOptions options;
  onnx::Tolerance tolerance;

  Outcome compare_all(const fs::path& folder) const {
    Model model(Network::load(folder / "model.onnx"), backend, options);
    Outcome outcome;
    for (const fs::path& set : onnx::test_data_sets(folder)) {
      const onnx::TestData data = onnx::read_test_data(model.network(), set);
      note_reused_axis_names(model.network(), data.inputs);
      const std::vector<Tensor> outputs = model.run(data.inputs);
      for (size_t i = 0; i < outputs.size(); ++i) {
        const onnx::Agreement agreement = onnx::compare(outputs[i], data.outputs[i], tolerance);
        outcome.largest_error = std::max(outcome.largest_error, agreement.largest_error);
        if (!agreement.fault || outcome.status != Status::Done) continue;
        if (is_random(model.plan(data.inputs)->program())) {
          fail("{} draws random numbers, so stored outputs cannot check it",
               model.network().name());
        }
        outcome.status = Status::CheckFailed;
        outcome.message = fmt::format("{}, output \"{}\": {}", set.filename().string(),
                                      model.network().outputs()[i].name, *agreement.fault);
      }
    }
    return outcome;
  }

  /// One bad folder does not stop the others.
  Outcome check(const fs::path& folder) const {
    try {
      return compare_all(folder);
    } catch (const InputError& error) {
      return {Status::BadInput, error.what()};
    } catch (const Error& error) {
      return {Status::DeviceFailed, error.what()};
    }
  }
};

Status verify(const Arguments& arguments) {
  onnx::Tolerance tolerance{arguments.number("atol", 1e-5)};
  if (arguments.has("rtol")) tolerance.relative = arguments.number("rtol", 0);
  const Checker checker{open_backend(read_device(arguments)), read_compile_options(arguments),
                        tolerance};
  std::array<int, kVerdicts.size()> counts{};
  Json cases = Json::array();
  for (const std::string& folder : arguments.operands) {
    const Outcome outcome = checker.check(folder);
    const auto verdict = static_cast<size_t>(outcome.status);
    ++counts[verdict];
    if (outcome.status == Status::Done) {
      print_line("passed   {}  (largest error {:.2g})", folder, outcome.largest_error);
    } else if (outcome.status == Status::CheckFailed) {
      print_line("failed   {}  {}", folder, outcome.message);
    } else {
      print_line("{:<8} {}", kVerdicts[verdict], folder);
      print_error(outcome.message);
    }
    cases.push(Json::object({{"folder", folder},
                             {"status", kVerdicts[verdict]},
                             {"message", outcome.message},
                             {"largest_error", outcome.largest_error}}));
  }
  Json result =
      Json::object({{"schema", kSchema}, {"device", checker.backend->device().info().name}});
  std::vector<std::string> totals;
  for (size_t i = 0; i < counts.size(); ++i) {
    result.add(kVerdicts[i], counts[i]);
    if (i == 0 || counts[i] > 0) totals.push_back(fmt::format("{} {}", counts[i], kVerdicts[i]));
  }
  result.add("cases", std::move(cases));
  print_line("{}", join(totals, ", "));
  write_json(arguments, result);
  // A wrong result outranks a refused model in the exit status.
  for (const Status status : {Status::DeviceFailed, Status::CheckFailed, Status::BadInput}) {
    if (counts[static_cast<size_t>(status)] > 0) return status;
  }
  return Status::Done;
}

}  // namespace

Command verify_command() {
  const OptionGroup results = {
      "Results",
      {{"atol", "X", "Absolute tolerance for floats (1e-5)"},
       {"rtol", "X", "Relative tolerance, added to --atol (1e-3; wider for 16-bit outputs)"},
       json_option()}};
  return {
      .name = "verify",
      .summary = "Check models against stored outputs, in ONNX's test-data layout",
      .operands = "DIR...",
      .least_operands = 1,
      .most_operands = SIZE_MAX,
      .examples = {"netlap verify cases/*", "netlap verify resnet --precision fp16 --atol 2e-2"},
      .groups = {device_options(), precision_options(), tuning_options(), results},
      .run = verify};
}

}  // namespace netlap
