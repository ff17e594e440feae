#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "models/model.h"
#include "models/onnx/document.h"
#include "ops/launch/open_backend.h"
#include "runtime/base/file.h"
#include "runtime/base/notice.h"
#include "runtime/base/shell_quote.h"
#include "tools/cli/command.h"
#include "tools/cli/shared_options.h"
#include "tools/cli/terminal.h"
#include "tools/explain/output_error.h"
#include "tools/explain/shrink.h"
#include "tools/profile/record.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

/// A fault, as a number that is measured on each candidate.
struct Fault {
  std::function<double(const Reproducer&)> measure;
  /// Whether a candidate shows the fault that the whole model had, and not some other.
  std::function<bool(double now, double at_first)> persists;
  std::function<std::string(double)> describe;
  const char* json_field;
};

/// The largest relative error of an output. A NaN where the reference has one is no error.
double largest_error(std::vector<Tensor> found, std::vector<Tensor> expected) {
  for (size_t i = 0; i < found.size() && found[i].shape() == expected[i].shape(); ++i) {
    found[i] = found[i].cast(DType::F64).clone();
    expected[i] = expected[i].cast(DType::F64).clone();
    for (int64_t j = 0; j < found[i].count(); ++j) {
      double& x = found[i].values<double>()[j];
      double& y = expected[i].values<double>()[j];
      if (std::isnan(x) && std::isnan(y)) x = y = 0;
    }
  }
  return worst_error(found, expected).value_or(HUGE_VAL);
}

Fault disagreement(const Arguments& arguments) {
  const CompileOptions options = read_compile_options(arguments);
  const double allowed =
      arguments.number("rtol", options.precision == Precision::Bf16 ? 8e-2 : 1e-2);
  const std::shared_ptr<Backend> backend = open_backend(read_device(arguments));
  return {[=](const Reproducer& part) {
            Model model(part.network, backend, options);
            return largest_error(model.run(part.data.inputs), part.data.outputs);
          },
          // Any part in 16 bits has some error, so one far below the first is another matter.
          [=](double now, double at_first) {
            return now > std::max(allowed, std::min(at_first, 1.0) / 10);
          },
          [](double error) {
            return std::isfinite(error)
                       ? fmt::format("the relative error against FP32 on the CPU is {:.2g}", error)
                       : "an output is not finite, and FP32 on the CPU gives another";
          },
          "error"};
}

/// A new folder among the system's temporary files, which goes with this object.
struct Scratch {
  std::string path = (fs::temp_directory_path() / "netlap-reduce-XXXXXX").string();

  Scratch() {
    if (mkdtemp(path.data()) == nullptr) fail("cannot create {}: {}", path, std::strerror(errno));
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }
};

std::string replaced(std::string text, std::string_view from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

/// The command's exit status on the candidate, or 128 plus the signal that ended it.
int exit_status(const std::string& command, const Reproducer& part, bool shows_output) {
  const Scratch folder;
  onnx::write_test_case(folder.path, part.network, part.data);
  const std::string line =
      fmt::format("exec </dev/null {}\n{}", shows_output ? ">&2" : ">/dev/null 2>&1",
                  replaced(command, "{}", shell_quoted(folder.path)));
  // NOLINTNEXTLINE(bugprone-command-processor): the user's own command
  const int ended = std::system(line.c_str());
  const int status = WIFSIGNALED(ended) ? 128 + WTERMSIG(ended) : WEXITSTATUS(ended);
  if (status == 128 + SIGINT) fail("the check was interrupted");
  if (ended == -1 || status == 126 || status == 127) fail("the shell cannot run \"{}\"", command);
  return status;
}

Fault failing_command(const std::string& command) {
  if (command.find("{}") == std::string::npos) {
    fail("--check needs {{}} in its command, which stands for a candidate's folder");
  }
  // The first output shows whether the check fails for the reason that its author has in mind.
  return {[=, is_first = true](const Reproducer& part) mutable {
            return exit_status(command, part, std::exchange(is_first, false));
          },
          [](double now, double at_first) { return now != 0 && now == at_first; },
          [](double status) { return fmt::format("the check exits with {}", status); }, "status"};
}

/// Files from before would be taken for a part of the new test data.
void expect_free(fs::path folder) {
  if (!folder.has_filename()) folder = folder.parent_path();
  std::error_code error;
  const bool exists = fs::exists(folder, error);
  if (exists && !(fs::is_directory(folder, error) && fs::is_empty(folder, error))) {
    fail("{} exists already, and is not an empty folder", folder.string());
  }
  check_writable(exists ? folder / "model.onnx" : folder);
}

const std::vector<onnx::Operation>& nodes_of(const Reproducer& part) {
  return part.network.document().body.operations;
}

Status reduce(const Arguments& arguments) {
  if (!arguments.has("output")) fail("reduce needs -o DIR, a new folder for the result");
  const fs::path folder = arguments.text("output");
  expect_free(folder);
  const Fault fault =
      arguments.has("check") ? failing_command(arguments.text("check")) : disagreement(arguments);
  const Network network = read_network(arguments);
  const Reproducer whole =
      whole_model(network, bind_inputs(network, read_input_sources(arguments)));
  const double at_first = fault.measure(whole);
  if (!fault.persists(at_first, at_first)) {
    print_error("there is no fault to reduce: " + fault.describe(at_first));
    return Status::CheckFailed;
  }

  double last = at_first;
  int trials = 1;
  bool has_passed = false;
  const Reproducer small = shrink(whole, [&](const Reproducer& part) {
    progress(fmt::format("trial {}: {} of {} nodes", ++trials, nodes_of(part).size(),
                         nodes_of(whole).size()));
    const double now = fault.measure(part);
    if (!fault.persists(now, at_first)) {
      has_passed = true;
      return false;
    }
    last = now;
    return true;
  });
  progress("");
  if (trials > 1 && !has_passed && arguments.has("check")) {
    notice("the check failed for every candidate, so make sure that it passes for a sound model");
  }
  onnx::write_test_case(folder, small.network, small.data);

  print_line("{} of {} nodes are left after {} trials, and {}:", nodes_of(small).size(),
             nodes_of(whole).size(), trials, fault.describe(last));
  Json nodes = Json::array();
  for (const onnx::Operation& node : nodes_of(small)) {
    print_line("  {}", Origin(node.source).label());
    nodes.push(Json::object({{"name", node.source.name}, {"op", node.qualified_name()}}));
  }
  print_line("wrote {}", folder.string());
  write_json(arguments, Json::object({{"schema", kSchema},
                                      {"folder", folder.string()},
                                      {"nodes_before", std::ssize(nodes_of(whole))},
                                      {"nodes", std::move(nodes)},
                                      {"trials", trials},
                                      {fault.json_field, last}}));
  return Status::Done;
}

}  // namespace

Command reduce_command() {
  const OptionGroup own = {
      "Reduction",
      {{"output", "DIR", "A new folder for the small model and its data", Option::Kind::Plain, 'o'},
       {"check", "COMMAND",
        "The fault is that this fails; {} becomes a candidate's folder, quoted"},
       {"rtol", "X", "Otherwise it is a larger relative error than this (0.01; bf16: 0.08)"},
       json_option()}};
  return {
      .name = "reduce",
      .summary = "Shrink a model to the few nodes that still show a fault",
      .operands = "MODEL",
      .least_operands = 1,
      .most_operands = 1,
      .examples = {"netlap reduce model.onnx --inputs x.npz --precision fp16 -o bug",
                   "netlap reduce model.onnx --inputs x.npz --check 'python check.py {}' -o bug"},
      .groups = {own, input_options(), media_options(), device_options(), precision_options(),
                 tuning_options()},
      .run = reduce};
}

}  // namespace netlap
