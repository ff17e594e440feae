#include <algorithm>

#include "graph/compiler.h"
#include "graph/prepare.h"
#include "models/onnx/training_mode.h"
#include "ops/launch/open_backend.h"
#include "tools/cli/shared_options.h"
#include "tools/explain/layers.h"
#include "tools/explain/symptoms.h"
#include "tools/profile/saved_choices.h"
#include "tools/profile/short_shapes.h"
#include "tools/report/table.h"

namespace netlap {
namespace {

Json signature_json(const Signature& signature) {
  const auto axis_json = [](const Dimension& axis) {
    if (axis.size) return Json(*axis.size);
    return axis.name.empty() ? Json() : Json(axis.name);
  };
  return Json::object(
      {{"name", signature.name},
       {"dtype", name_of(signature.dtype)},
       {"shape", signature.shape ? Json::array(*signature.shape, axis_json) : Json()}});
}

void report_interface(const Network& network, Json& json) {
  int64_t parameters = 0;
  int64_t bytes = 0;
  for (const auto& [name, value] : network.initializers()) {
    parameters += value.count();
    bytes += value.bytes();
  }
  const bool training_mode = onnx::is_in_training_mode(network.document());
  onnx::note_training_mode(network.document());
  print_text(wrapped(fmt::format("{}: opset {}, {} parameters in {}{}", network.name(),
                                 network.opset(), parameters, format_bytes(bytes),
                                 training_mode ? ", in training mode" : "")));
  Table table({{""}, {"", Align::Left, 16}, {"", Align::Left, 32}});
  for (const Signature& input : network.inputs())
    table.add({"Input", input.name, to_string(input)});
  for (const Signature& output : network.outputs()) {
    table.add({"Output", output.name, to_string(output)});
  }
  print_text('\n' + table.render());
  json.add("opset", network.opset());
  json.add("training_mode", training_mode);
  json.add("parameters", parameters);
  json.add("inputs", Json::array(network.inputs(), signature_json));
  json.add("outputs", Json::array(network.outputs(), signature_json));
}

void report_operators(const Network& network, Json& json) {
  std::vector<OperatorUse> uses = network.operators();
  std::ranges::stable_sort(uses, {}, [](const OperatorUse& use) { return -use.count; });
  Table table({{"Operator", Align::Left, 24}, {"Nodes", Align::Right}, {""}});
  for (const OperatorUse& use : uses) {
    table.add({use.name, std::to_string(use.count), use.supported ? "" : "unsupported"});
  }
  print_text('\n' + table.render());
  json.add("operators", Json::array(uses, [](const OperatorUse& use) {
             return Json::object(
                 {{"name", use.name}, {"count", use.count}, {"supported", use.supported}});
           }));
}

OpRecord planned_op(const Launch& launch) {
  OpRecord op{{launch.info}};
  for (const Operand& operand : launch.inputs) op.inputs.push_back(operand.view);
  for (const Operand& operand : launch.outputs) op.outputs.push_back(operand.view);
  return op;
}

Json planned_op_json(const OpRecord& op) {
  const Json whole = to_json(op, {});
  Json json = Json::object();
  for (const char* key : {"name", "layer", "op", "detail", "nodes", "flops", "bytes", "note",
                          "engine", "inputs", "outputs"}) {
    json.add(key, whole[key]);
  }
  return json;
}

/// Whether an option is given that bears only on the choice of rewrites and engines.
bool asks_for_engines(const Arguments& arguments) {
  return std::ranges::any_of(tuning_options().options, [&](const Option& option) {
    return arguments.has(option.name) && option.name != "layout" && option.name != "contiguity";
  });
}

void report_plan(const Program& program, const DeviceInfo& device, const Arguments& arguments,
                 Json& json) {
  const bool all = arguments.has("all");
  const bool has_engines = asks_for_engines(arguments);
  constexpr size_t kOpsShown = 60;
  std::vector<OpRecord> ops;
  for (const Launch& launch : program.launches) ops.push_back(planned_op(launch));
  Table table({{"Layer", Align::Left, 16},
               {"Op", Align::Left, 9},
               {"Shapes", Align::Left, 40},
               {"Engine", Align::Left, 16, 1}});
  double flops = 0;
  for (size_t i = 0; i < ops.size(); ++i) {
    flops += ops[i].info.flops;
    if (!all && i >= kOpsShown) continue;
    table.add({ops[i].layer(), ops[i].info.op, short_shapes(ops[i]),
               engine_label(ops[i].info.engine, ops[i].info.region_choice)});
    if (!ops[i].info.note.empty()) table.add_remark(ops[i].info.note);
  }
  print_text('\n' + wrapped("Plan for " + device.name + (has_engines ? "" : ", before tuning")) +
             table.render());
  if (!all && ops.size() > kOpsShown) {
    print_line("and {} more (--all lists every one)", ops.size() - kOpsShown);
  }
  print_text("\n");
  print_line("Ops: {}, copies among them: {}; {:.4g} GFLOP a step", ops.size(),
             std::ranges::count_if(ops, is_copy), flops / 1e9);
  print_text(wrapped(
      fmt::format("Peak memory: {} (activations {}, weights {}), {} workspaces",
                  format_bytes(program.peak_bytes()), format_bytes(program.arena_bytes),
                  format_bytes(program.resident_bytes()), has_engines ? "with" : "without")));
  json.add("device", device.name);
  json.add("peak_bytes", program.peak_bytes());
  json.add("arena_bytes", program.arena_bytes);
  json.add("weight_bytes", program.resident_bytes());
  json.add("flops", flops);
  json.add("ops", Json::array(ops, planned_op_json));
}

/// Makes up inputs, which may be too large to hold, only if their values shape the graph.
Graph graph_of(const Network& network, const InputSources& sources,
               const std::vector<TensorType>& types) {
  try {
    return network.import(types);
  } catch (const InputError&) {
    return network.trace(bind_inputs(network, sources)).graph;
  }
}

Status extract(const Arguments& arguments) {
  const std::string path = arguments.text("output");
  if (!arguments.has("extract")) fail("-o is for --extract NODE");
  if (path.empty() || path == "-") fail("--extract needs -o FILE, the model to write");
  const Network whole = read_network(arguments);
  whole.expect_supported();
  const Network part =
      whole.extract(arguments.text("extract"), bind_inputs(whole, read_input_sources(arguments)));
  part.save(path);
  Json json = Json::object({{"schema", kSchema}, {"model", path}});
  report_interface(part, json);
  report_operators(part, json);
  write_json(arguments, json);
  return Status::Done;
}

Status inspect(const Arguments& arguments) {
  if (arguments.has("extract") || arguments.has("output")) return extract(arguments);
  const CompileOptions options = read_compile_options(arguments);
  const InputSources sources = read_input_sources(arguments);
  const Network network = read_network(arguments);
  Json json = Json::object({{"schema", kSchema}, {"model", arguments.operands[0]}});
  report_interface(network, json);
  report_operators(network, json);
  try {
    network.expect_supported();
    const std::vector<TensorType> types = input_types(network, sources);
    Graph graph = prepare(graph_of(network, sources, types), options);
    if (arguments.has("graph")) print_text('\n' + to_string(graph));
    Compiler compiler(open_backend(read_device(arguments)), options);
    const Program program = asks_for_engines(arguments) ? compiler.compile(std::move(graph))
                                                        : compiler.outline(std::move(graph));
    save_choices(arguments, program);
    report_plan(program, compiler.backend().device().info(), arguments, json);
  } catch (const UnknownSize& error) {
    print_text("\nNo plan: " + printable(error.what()) + '\n');
  } catch (const InputError& error) {
    json.add("error", error.what());
    write_json(arguments, json);
    throw;
  }
  write_json(arguments, json);
  return Status::Done;
}

}  // namespace

Command inspect_command() {
  OptionGroup tuning = tuning_options();
  tuning.title = "Tuning (without these, the plan is shown before tuning)";
  std::ranges::find(tuning.options, "tune", &Option::name)->help =
      "Choose rewrites and engines, by timing them or as the libraries suggest";
  return {
      .name = "inspect",
      .summary = "Show a model's inputs, operators, plan, layouts and peak memory",
      .operands = "MODEL",
      .least_operands = 1,
      .most_operands = 1,
      .examples = {"netlap inspect model.onnx",
                   "netlap inspect resnet50 --batch 256 --precision fp16",
                   "netlap inspect resnet50 --extract layer1.0.conv2 -o layer.onnx"},
      .groups = {{"Results",
                  {json_option(),
                   {"all", "", "List every op of a long plan"},
                   {"graph", "", "Also print the graph of primitives that the plan is made from"},
                   {"extract", "NODE", "Save one node or module as a model of its own"},
                   {"output", "FILE", "The .onnx file for --extract", Option::Kind::Output, 'o'}}},
                 model_options(),
                 input_options(),
                 media_options(),
                 device_options(),
                 precision_options(),
                 tuning},
      .run = inspect};
}

}  // namespace netlap
