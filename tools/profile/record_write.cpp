#include <cmath>

#include "tools/explain/warnings.h"
#include "tools/profile/record.h"

namespace netlap {
namespace {

/// To a tenth of a nanosecond, which keeps the text short.
double milliseconds(double seconds) { return std::round(seconds * 1e10) / 1e7; }

Json view_json(const View& view) {
  return Json::object({{"dtype", name_of(view.dtype)},
                       {"shape", view.shape},
                       {"strides", view.strides},
                       {"offset", view.offset},
                       {"layout", layout_name(view)}});
}

Json port_json(const PortRecord& port) {
  return Json::object(
      {{"name", port.name}, {"dtype", name_of(port.type.dtype)}, {"shape", port.type.shape}});
}

Json option_json(const GivenOption& option) {
  return Json::object({{"name", option.name}, {"value", option.value}});
}

Json candidate_json(const Measurement& candidate) {
  return Json::object({{"name", candidate.name},
                       {"ms", milliseconds(candidate.seconds)},
                       {"workspace_bytes", candidate.workspace_bytes},
                       {"tensor_cores", candidate.tensor_cores},
                       {"deterministic", candidate.deterministic},
                       {"rejected", candidate.rejected},
                       {"kernel", candidate.kernel}});
}

Json choice_json(const Choice& choice) {
  if (choice.key.empty() && choice.winner.empty()) return {};
  return Json::object({{"key", choice.key},
                       {"winner", choice.winner},
                       {"candidates", Json::array(choice.candidates, candidate_json)}});
}

Json roofline_json(const std::optional<Roofline>& roofline) {
  if (!roofline) return {};
  return Json::object({{"ms", milliseconds(roofline->seconds)},
                       {"bound", roofline->memory_bound ? "memory" : "compute"}});
}

Json hardware_json(const DeviceInfo& device) {
  return Json::object({{"kind", device.kind == DeviceKind::Cuda ? "cuda" : "cpu"},
                       {"compute_capability", device.compute_capability},
                       {"multiprocessors", device.multiprocessors},
                       {"memory_bytes", device.memory_bytes},
                       {"cache_bytes", device.cache_bytes},
                       {"bytes_per_second", device.bytes_per_second},
                       {"fp32_flops", device.fp32_flops},
                       {"tf32_flops", device.tf32_flops},
                       {"fp16_flops", device.fp16_flops}});
}

Json transfers_json(const Transfers& transfers) {
  return Json::object({{"upload_bytes", transfers.upload_bytes},
                       {"upload_ms", milliseconds(transfers.upload_seconds)},
                       {"download_bytes", transfers.download_bytes},
                       {"download_ms", milliseconds(transfers.download_seconds)}});
}

Json decoding_json(const Decoding& decoding) {
  return Json::object({{"tokens", decoding.tokens},
                       {"prompt_tokens", decoding.prompt_tokens},
                       {"cold_seconds", decoding.cold_seconds},
                       {"plans", decoding.plans},
                       {"first_token_ms", to_json(decoding.first_token)},
                       {"token_ms", to_json(decoding.later_token)}});
}

Json new_shape_json(const NewShape& shape) {
  return Json::object({{"input", port_json(shape.input)},
                       {"compile_seconds", shape.compile_seconds},
                       {"tuning_seconds", shape.tuning_seconds}});
}

Json tried_json(const TriedRemedy& tried) {
  Json json = Json::object(
      {{"change", tried.change}, {"finding", tried.finding}, {"failure", tried.failure}});
  if (!tried.failure.empty()) return json;
  json.add("before_ms", milliseconds(tried.before_seconds));
  json.add("after_ms", milliseconds(tried.after_seconds));
  json.add("per_sample", tried.per_sample);
  json.add("layer_alone", tried.layer_alone);
  json.add("speedup", Json::object({{"ratio", tried.speedup},
                                    {"low", tried.speedup / tried.spread},
                                    {"high", tried.speedup * tried.spread}}));
  json.add("output_error", tried.output_error);
  return json;
}

Json span_json(const Span& span) {
  return Json::object({{"op", span.launch},
                       {"kernel", span.kernel},
                       {"start_ms", milliseconds(span.start)},
                       {"end_ms", milliseconds(span.end)}});
}

}  // namespace

Json to_json(const StepTime& step) {
  return Json::object({{"median", milliseconds(step.median)},
                       {"min", milliseconds(step.min)},
                       {"p95", milliseconds(step.p95)},
                       {"samples", Json::array(step.samples, milliseconds)}});
}

Json to_json(const Finding& finding) {
  return Json::object({{"op", finding.op},
                       {"cause", finding.cause},
                       {"remedy", finding.remedy},
                       {"kind", finding.kind},
                       {"rows", finding.rows},
                       {"ms", milliseconds(finding.seconds)},
                       {"saving_ms", milliseconds(finding.saving_seconds)},
                       {"measured", finding.measured}});
}

Json to_json(const OpRecord& op, const DeviceInfo& device) {
  return Json::object({{"name", op.name()},
                       {"layer", op.layer()},
                       {"op", op.info.op},
                       {"detail", op.info.detail},
                       {"phase", name_of(op.phase())},
                       {"nodes", op.nodes()},
                       {"ms", milliseconds(op.seconds)},
                       {"running_ms", milliseconds(op.running_seconds())},
                       {"flops", op.info.flops},
                       {"bytes", op.info.bytes},
                       {"roofline", roofline_json(roofline_of(op, device))},
                       {"engine", op.info.engine},
                       {"kernels", op.kernels},
                       {"tensor_cores", op.info.tensor_cores},
                       {"deterministic", op.info.deterministic},
                       {"on_host", op.info.on_host},
                       {"math", kMathNames[static_cast<size_t>(op.info.math)]},
                       {"note", op.info.note},
                       {"useful_share", op.useful_share()},
                       {"workspace_bytes", op.workspace_bytes},
                       {"inputs", Json::array(op.inputs, view_json)},
                       {"outputs", Json::array(op.outputs, view_json)},
                       {"engine_choice", choice_json(op.info.engine_choice)},
                       {"region_choice", choice_json(op.info.region_choice)}});
}

Json to_json(const ProfileRecord& record) {
  Json json =
      Json::object({{"schema", kSchema},
                    {"model", record.model},
                    {"device", record.device.name},
                    {"libraries", record.device.libraries},
                    {"hardware", hardware_json(record.device)},
                    {"threads", record.threads},
                    {"precision", record.precision},
                    {"training", record.training},
                    {"batch", record.batch},
                    {"settings", Json::of(record.settings)},
                    {"options", Json::array(record.options, option_json)},
                    {"inputs", Json::array(record.inputs, port_json)},
                    {"outputs", Json::array(record.outputs, port_json)},
                    {"step_ms", to_json(record.step)},
                    {"samples_per_second", static_cast<double>(record.batch) / record.step.median},
                    {"transfers", transfers_json(record.transfers)},
                    {"peak_bytes", record.peak_bytes()},
                    {"arena_bytes", record.arena_bytes},
                    {"weight_bytes", record.weight_bytes},
                    {"compile_seconds", record.compile_seconds},
                    {"tuning_seconds", record.tuning_seconds},
                    {"method", record.method},
                    {"device_was_shared", record.device_was_shared},
                    {"random_inputs_set_work", record.random_inputs_set_work},
                    {"warnings", warnings_of(record)},
                    {"ops_ms", milliseconds(record.op_seconds())}});
  if (record.decoding) json.add("decode", decoding_json(*record.decoding));
  if (!record.new_shapes.empty())
    json.add("new_shapes", Json::array(record.new_shapes, new_shape_json));
  json.add("findings", Json::array(record.findings, [](const Finding& f) { return to_json(f); }));
  if (record.tried) json.add("tried", Json::array(*record.tried, tried_json));
  json.add("ops",
           Json::array(record.ops, [&](const OpRecord& op) { return to_json(op, record.device); }));
  json.add("timeline", Json::array(record.timeline, span_json));
  return json;
}

}  // namespace netlap
