#include <algorithm>
#include <cmath>

#include "models/files/file_kind.h"
#include "runtime/base/text.h"
#include "tools/profile/record.h"

namespace netlap {
namespace {

// A field that is missing reads as empty or zero, unless it is asked for with `[]`.

std::string text_in(const Json& json, const char* key) { return json.get(key, "").text(); }

bool flag_in(const Json& json, const char* key) { return json.get(key, false).boolean(); }

int64_t count_in(const Json& json, const char* key) {
  const int64_t count = json.get(key, 0).integer();
  if (count < 0 || count > int64_t{1} << 60) fail("\"{}\" cannot be {}", key, count);
  return count;
}

double amount_of(const Json& json) {
  const double value = json.number();
  if (std::isnan(value) || value < 0) fail("a time or a rate cannot be {}", json.dump(false));
  return value;
}

double amount_in(const Json& json, const char* key) { return amount_of(json.get(key, 0)); }

double seconds_of(const Json& milliseconds) { return amount_of(milliseconds) / 1e3; }

double seconds_in(const Json& json, const char* key) { return seconds_of(json.get(key, 0)); }

template <class Read>
auto list_in(const Json& json, const char* key, Read read) {
  std::vector<decltype(read(json))> items;
  if (const auto list = json.find(key)) {
    for (const Json& item : list->items()) items.push_back(read(item));
  }
  return items;
}

int index_of(const Json& json, size_t count) {
  const int64_t index = json.integer();
  if (index < 0 || index >= static_cast<int64_t>(count)) fail("there is no op {}", index);
  return static_cast<int>(index);
}

TensorType type_of(const Json& json) {
  const std::optional<DType> dtype = parse_dtype(json["dtype"].text());
  if (!dtype) fail("unknown type \"{}\"", json["dtype"].text());
  TensorType type{*dtype, json["shape"].integers()};
  element_count(type.shape);  // throws if the sizes are impossible
  return type;
}

View view_of(const Json& json) {
  const TensorType type = type_of(json);
  View view{type.dtype, type.shape, json["strides"].integers(), count_in(json, "offset")};
  if (view.strides.size() != view.shape.size()) {
    fail("{} cannot have the strides {}", to_string(type), to_string(view.strides));
  }
  return view;
}

PortRecord port_of(const Json& json) { return {json["name"].text(), type_of(json)}; }

GivenOption option_of(const Json& json) { return {json["name"].text(), json["value"].text()}; }

Measurement candidate_of(const Json& json) {
  return {json["name"].text(),
          seconds_in(json, "ms"),
          count_in(json, "workspace_bytes"),
          flag_in(json, "tensor_cores"),
          json.get("deterministic", true).boolean(),
          text_in(json, "rejected"),
          text_in(json, "kernel")};
}

Choice choice_of(const Json& json) {
  return {text_in(json, "key"), text_in(json, "winner"), list_in(json, "candidates", candidate_of)};
}

Phase phase_of(const std::string& name) {
  for (const Phase phase : {Phase::Forward, Phase::Backward, Phase::Update}) {
    if (name_of(phase) == name) return phase;
  }
  fail("unknown phase \"{}\"", name);
}

Math math_of(const std::string& name) {
  const auto* found = std::ranges::find(kMathNames, name);
  return found == kMathNames.end() ? Math::Fp32 : static_cast<Math>(found - kMathNames.begin());
}

Origin origin_of(const Json& json, const Choice& region) {
  const std::string name = json["name"].text();
  const std::string layer = json.get("layer", name).text();
  std::vector<std::string> nodes = json.get("nodes", Json::array()).texts();
  const bool named_after_op = name == json["op"].text() && layer == name;
  if (nodes.empty() && !named_after_op) nodes = {name};
  Origin origin;
  for (size_t i = 0; i < nodes.size(); ++i) {
    // The file lacks each node's operator. Its position keeps two nodes of one name distinct.
    origin = origin.merged(Origin(Source{nodes[i], std::to_string(i), layer}));
  }
  const Decision decision{region, amount_of(json.get("useful_share", 1))};
  return origin.in_phase(phase_of(json.get("phase", "forward").text()))
      .decided(std::make_shared<Decision>(decision));
}

LaunchInfo launch_info_of(const Json& json) {
  const Choice region = choice_of(json.get("region_choice", {}));
  return {.op = json["op"].text(),
          .detail = text_in(json, "detail"),
          .origin = origin_of(json, region),
          .note = text_in(json, "note"),
          .engine = text_in(json, "engine"),
          .tensor_cores = flag_in(json, "tensor_cores"),
          .deterministic = json.get("deterministic", true).boolean(),
          .on_host = flag_in(json, "on_host"),
          .math = math_of(text_in(json, "math")),
          .flops = amount_in(json, "flops"),
          .bytes = count_in(json, "bytes"),
          .engine_choice = choice_of(json.get("engine_choice", {})),
          .region_choice = region};
}

OpRecord op_of(const Json& json) {
  return {{.info = launch_info_of(json),
           .inputs = list_in(json, "inputs", view_of),
           .outputs = list_in(json, "outputs", view_of),
           .workspace_bytes = count_in(json, "workspace_bytes"),
           .kernels = json.get("kernels", Json::array()).texts(),
           .seconds = seconds_of(json["ms"])}};
}

DeviceInfo device_of(const Json& json) {
  const Json hardware = json.get("hardware", {});
  return {.kind = text_in(hardware, "kind") == "cuda" ? DeviceKind::Cuda : DeviceKind::Cpu,
          .name = json["device"].text(),
          .libraries = text_in(json, "libraries"),
          .compute_capability = static_cast<int>(count_in(hardware, "compute_capability")),
          .multiprocessors = static_cast<int>(count_in(hardware, "multiprocessors")),
          .memory_bytes = count_in(hardware, "memory_bytes"),
          .cache_bytes = count_in(hardware, "cache_bytes"),
          .bytes_per_second = amount_in(hardware, "bytes_per_second"),
          .fp32_flops = amount_in(hardware, "fp32_flops"),
          .tf32_flops = amount_in(hardware, "tf32_flops"),
          .fp16_flops = amount_in(hardware, "fp16_flops")};
}

StepTime step_of(const Json& json) {
  return {seconds_of(json["median"]), seconds_in(json, "min"), seconds_in(json, "p95"),
          list_in(json, "samples", seconds_of)};
}

Transfers transfers_of(const Json& json) {
  return {count_in(json, "upload_bytes"), seconds_in(json, "upload_ms"),
          count_in(json, "download_bytes"), seconds_in(json, "download_ms")};
}

Decoding decoding_of(const Json& json) {
  return {.tokens = json["tokens"].integers(),
          .prompt_tokens = count_in(json, "prompt_tokens"),
          .cold_seconds = amount_in(json, "cold_seconds"),
          .plans = count_in(json, "plans"),
          .first_token = step_of(json["first_token_ms"]),
          .later_token = step_of(json["token_ms"])};
}

NewShape new_shape_of(const Json& json) {
  return {port_of(json["input"]), amount_in(json, "compile_seconds"),
          amount_in(json, "tuning_seconds")};
}

Span span_of(const Json& json, size_t ops) {
  return {index_of(json["op"], ops), text_in(json, "kernel"), json["start_ms"].number() / 1e3,
          json["end_ms"].number() / 1e3};
}

Finding finding_of(const Json& json, size_t ops) {
  return {.op = text_in(json, "op"),
          .cause = text_in(json, "cause"),
          .remedy = text_in(json, "remedy"),
          .kind = text_in(json, "kind"),
          .rows = list_in(json, "rows", [&](const Json& row) { return index_of(row, ops); }),
          .seconds = seconds_in(json, "ms"),
          .saving_seconds = seconds_in(json, "saving_ms"),
          .measured = flag_in(json, "measured")};
}

TriedRemedy tried_of(const Json& json, size_t findings) {
  TriedRemedy tried{.change = json["change"].text(), .failure = text_in(json, "failure")};
  if (const Json finding = json.get("finding", {}); !finding.is_null())
    tried.finding = index_of(finding, findings);
  if (!tried.failure.empty()) return tried;
  tried.before_seconds = seconds_in(json, "before_ms");
  tried.after_seconds = seconds_in(json, "after_ms");
  tried.per_sample = flag_in(json, "per_sample");
  tried.layer_alone = flag_in(json, "layer_alone");
  tried.speedup = amount_in(json["speedup"], "ratio");
  if (tried.speedup > 0) tried.spread = amount_in(json["speedup"], "high") / tried.speedup;
  if (const Json error = json.get("output_error", {}); !error.is_null())
    tried.output_error = amount_of(error);
  return tried;
}

}  // namespace

void expect_schema(const Json& json) {
  if (const int64_t schema = json["schema"].integer(); schema != kSchema) {
    fail("it has schema {}, and this version of netlap reads schema {}", schema, kSchema);
  }
}

bool is_saved_profile(const std::string& operand) { return extension_of(operand) == ".json"; }

ProfileRecord record_from_json(const Json& json) {
  if (!json.find("step_ms")) fail("it is not the result of `netlap profile --json`");
  expect_schema(json);
  ProfileRecord record{
      .model = text_in(json, "model"),
      .device = device_of(json),
      .threads = static_cast<int>(count_in(json, "threads")),
      .precision = json["precision"].text(),
      .training = flag_in(json, "training"),
      .batch = json["batch"].integer(),
      .options = list_in(json, "options", option_of),
      .inputs = list_in(json, "inputs", port_of),
      .outputs = list_in(json, "outputs", port_of),
      .step = step_of(json["step_ms"]),
      .transfers = transfers_of(json.get("transfers", {})),
      .arena_bytes = count_in(json, json.find("arena_bytes") ? "arena_bytes" : "peak_bytes"),
      .weight_bytes = count_in(json, "weight_bytes"),
      .compile_seconds = amount_in(json, "compile_seconds"),
      .tuning_seconds = amount_in(json, "tuning_seconds"),
      .new_shapes = list_in(json, "new_shapes", new_shape_of),
      .method = text_in(json, "method"),
      .ops = list_in(json, "ops", op_of),
      .device_was_shared = flag_in(json, "device_was_shared"),
      .random_inputs_set_work = flag_in(json, "random_inputs_set_work")};
  if (const auto settings = json.find("settings")) {
    for (const auto& [name, value] : settings->members()) record.settings[name] = value.text();
  }
  if (const auto decoding = json.find("decode")) record.decoding = decoding_of(*decoding);
  const size_t ops = record.ops.size();
  record.timeline = list_in(json, "timeline", [&](const Json& item) { return span_of(item, ops); });
  record.findings =
      list_in(json, "findings", [&](const Json& item) { return finding_of(item, ops); });
  if (json.find("tried")) {
    record.tried = list_in(
        json, "tried", [&](const Json& item) { return tried_of(item, record.findings.size()); });
  }
  compute_overlaps(record);
  return record;
}

ProfileRecord load_record(const std::filesystem::path& path) {
  const Json json = Json::load(path);
  return reading(path.string(), [&] { return record_from_json(json); });
}

}  // namespace netlap
