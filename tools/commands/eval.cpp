#include "tools/cli/shared_options.h"
#include "tools/training/evaluation.h"

namespace netlap {
namespace {

Status eval(const Arguments& arguments) {
  const EvaluationRecord record = evaluate(arguments);
  const Report report = report_of(record, arguments.has("all"), requested_formats(arguments));
  print_text(report.text());
  write_json(arguments, to_json(record));
  write_reports(arguments, report, class_sheet(record));
  return Status::Done;
}

}  // namespace

Command eval_command() {
  OptionGroup results = report_options();
  results.options.push_back({"all", "", "List every class, not only the least accurate"});
  std::vector<OptionGroup> groups = evaluation_options();
  groups.insert(groups.begin() + 2, results);
  return {.name = "eval",
          .summary = "Measure a model's loss, accuracy or error rates on labelled data",
          .operands = "MODEL",
          .least_operands = 1,
          .most_operands = 1,
          .examples =
              {"netlap eval flowers.onnx --data flowers/val",
               "netlap eval model.onnx --data test.npz --target labels --precision fp16 --json -",
               "netlap eval wav2vec2.onnx --data clips.tsv --vocab vocab.json"},
          .groups = groups,
          .run = eval};
}

}  // namespace netlap
