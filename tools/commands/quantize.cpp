#include <algorithm>
#include <cmath>

#include "ops/launch/open_backend.h"
#include "runtime/base/text.h"
#include "tools/cli/data_options.h"
#include "tools/cli/shared_options.h"
#include "tools/cli/terminal.h"
#include "tools/quantize/error_budget.h"
#include "tools/report/report.h"

namespace netlap {
namespace {

/// The error is measured on the first batches that hold this many samples.
constexpr int64_t kSamplesForError = 128;

std::string why_float(const Quantizer& quantizer, const Selected& selected, size_t layer) {
  if (selected.layers.contains(layer)) return "";
  const std::string& reason = quantizer.layers()[layer].stays_float;
  return reason.empty() ? "it costs much accuracy for the time that it saves" : reason;
}

Sheet float_layers(const Quantizer& quantizer, const Selected& selected) {
  Sheet sheet{{{"layer in floats", Align::Left, 16}}};
  if (!selected.trades.empty()) {
    sheet.columns.insert(sheet.columns.end(),
                         {{"error alone", Align::Right}, {"would save", Align::Right}});
  }
  sheet.columns.push_back({"why", Align::Left, 24});
  for (size_t i = 0; i < quantizer.layers().size(); ++i) {
    if (selected.layers.contains(i)) continue;
    std::vector<Cell>& row = sheet.rows.emplace_back();
    row.emplace_back(Origin(quantizer.layers()[i].source).layer());
    if (const auto trade = selected.trades.find(i); trade != selected.trades.end()) {
      const double saved = trade->second.saved_seconds;
      row.insert(row.end(), {Cell::error(trade->second.error),
                             saved > 0 ? Cell::seconds(saved) : Cell("nothing")});
    }
    row.resize(sheet.columns.size() - 1);
    row.emplace_back(why_float(quantizer, selected, i));
  }
  return sheet;
}

Json layers_json(const Quantizer& quantizer, const Selected& selected) {
  return Json::array(all_axes(std::ssize(quantizer.layers())), [&](size_t i) {
    const auto trade = selected.trades.find(i);
    const bool is_measured = trade != selected.trades.end();
    return Json::object(
        {{"node", quantizer.layers()[i].source.name},
         {"quantized", selected.layers.contains(i)},
         {"why_not", why_float(quantizer, selected, i)},
         {"error", is_measured ? Json(trade->second.error) : Json()},
         {"saved_ms", is_measured ? Json(trade->second.saved_seconds * 1e3) : Json()}});
  });
}

Status quantize_model(const Arguments& arguments) {
  const std::string type = arguments.text("to", "int8");
  const std::optional<DType> to = quantized_type_named(type);
  if (!to) fail("--to is \"{}\"; expected int8 or fp8", type);
  const std::string path = arguments.text("output");
  if (path.empty() || path == "-") fail("quantize needs -o FILE for the quantised model");
  const double max_error = arguments.number("max-error", INFINITY);
  const Network network = read_for_inference(arguments);
  const std::shared_ptr<Backend> backend = open_backend(read_device(arguments));
  const CalibrationData data = CalibrationData::read(arguments, network, *backend);
  const Quantizer quantizer = calibrate(arguments, network, *to, data, backend);

  // What is left in floats is meant to run in 16 bits, which a CPU only emulates.
  CompileOptions options = read_compile_options(arguments);
  if (!arguments.has("precision") && backend->target().is_gpu) options.precision = Precision::Fp16;
  const int64_t batches = std::ssize(data.batches);
  const int64_t checked = std::min(ceil_div(kSamplesForError * batches, data.samples), batches);
  const OutputError error(network, std::span(data.batches).first(checked), options.precision,
                          backend);
  const Selected selected =
      select_layers(quantizer, error, max_error, data.batches.front(), options, backend);
  quantizer.quantized(selected.layers).save(path);

  Report report(fmt::format("{}: quantised to {}", arguments.operands[0], type),
                requested_formats(arguments));
  report.facts(
      {{"written to", path},
       {"calibrated on", fmt::format("{} samples", data.samples)},
       {"layers",
        fmt::format("{} of {} in 8 bits", selected.layers.size(), quantizer.layers().size())},
       {"output error", fmt::format("{:.2g} (relative, on calibration data)", selected.error)}});
  if (selected.layers.size() < quantizer.layers().size())
    report.sheet(float_layers(quantizer, selected));
  print_text(report.text());
  write_json(arguments, Json::object({{"schema", 1},
                                      {"to", type},
                                      {"samples", data.samples},
                                      {"output_error", selected.error},
                                      {"layers", layers_json(quantizer, selected)}}));
  return Status::Done;
}

OptionGroup only(OptionGroup group, const std::vector<std::string>& names) {
  std::erase_if(group.options,
                [&](const Option& one) { return std::ranges::count(names, one.name) == 0; });
  return group;
}

}  // namespace

Command quantize_command() {
  OptionGroup own{
      "Quantisation",
      {{"to", "int8|fp8", "The 8-bit type (default: int8)"},
       {"output", "FILE", "Where to write the Q/DQ model", Option::Kind::Output, 'o'},
       {"max-error", "X", "Leave layers in floats until the outputs' relative error is at most X"},
       json_option()}};
  return {.name = "quantize",
          .summary = "Calibrate a model on data, and write it with INT8 or FP8 layers",
          .operands = "MODEL",
          .least_operands = 1,
          .most_operands = 1,
          .examples =
              {"netlap quantize resnet50.onnx --to int8 --data images/ -o resnet50-int8.onnx",
               "netlap quantize bert.onnx --to fp8 --data texts.npz --max-error 0.05 -o out.onnx"},
          .groups = {std::move(own), calibration_options(), data_options(), media_options(),
                     model_options(), device_options(), only(precision_options(), {"precision"}),
                     only(tuning_options(), {"tune", "tune-budget"})},
          .run = quantize_model};
}

}  // namespace netlap
