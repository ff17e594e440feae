#include <algorithm>

#include "graph/compiler.h"
#include "graph/ir/builder.h"
#include "graph/prepare.h"
#include "ops/launch/open_backend.h"
#include "runtime/base/digits.h"
#include "runtime/base/notice.h"
#include "runtime/base/thread_pool.h"
#include "runtime/tensor/random.h"
#include "tools/cli/shared_options.h"
#include "tools/explain/environment.h"
#include "tools/explain/peak_rates.h"
#include "tools/profile/record.h"
#include "tools/report/report.h"

namespace netlap {
namespace {

/// Well-cooled cards reach 60 to 90% of their data-sheet rates.
constexpr double kMinShareOfDataSheet = 0.4;

struct Rate {
  std::string name;
  const char* unit;
  double measured = 0;
  double data_sheet = 0;                ///< 0 if unknown
  double DeviceInfo::* peak = nullptr;  ///< the peak rate that it replaces

  bool is_low() const { return measured < kMinShareOfDataSheet * data_sheet; }
  std::string text(double value) const {
    return (value >= 1e12 ? three_digits(value / 1e12) + " T" : three_digits(value / 1e9) + " G") +
           unit;
  }
};

/// The fastest step, in seconds. The inputs are random, since a card draws less power and runs
/// faster on zeros.
double time_graph(Builder b, Precision precision, const std::shared_ptr<Backend>& backend,
                  const TimingOptions& timing) {
  const CompileOptions options{.precision = precision, .tune_budget_seconds = 1};
  Device& device = backend->device();
  Residents residents(device);
  Executable step(Compiler(backend, options).compile(prepare(std::move(b).finish(), options)),
                  residents);
  for (const Port& port : step.program().inputs) {
    const Tensor noise =
        random_uniform({port.operand.view.dtype, {1'000'003}}, port.operand.buffer);
    const int64_t bytes = port.operand.view.type().bytes();
    for (int64_t at = 0; at < bytes; at += noise.bytes()) {
      device.copy(step.address(port.operand) + at, noise.data(),
                  std::min(noise.bytes(), bytes - at));
    }
  }
  return time_steps(step, timing).min;
}

double gemm_rate(Precision precision, const std::shared_ptr<Backend>& backend,
                 const TimingOptions& timing) {
  progress(fmt::format("measuring matrix products in {}", name_of(precision)));
  const DeviceInfo& device = backend->device().info();
  const int64_t n =
      device.kind == DeviceKind::Cpu ? 1024 : (device.memory_bytes >> 33 ? 8192 : 4096);
  const DType dtype = storage_of(precision);
  Builder b;
  const Value left = b.input("a", {dtype, {n, n}});
  b.output("c", b.matmul(left, b.input("b", {dtype, {n, n}})));
  return 2 * static_cast<double>(n * n * n) / time_graph(std::move(b), precision, backend, timing);
}

double bandwidth(const std::shared_ptr<Backend>& backend, const TimingOptions& timing) {
  progress("measuring memory bandwidth");
  const int64_t beyond_caches = std::clamp<int64_t>(8 * backend->device().info().cache_bytes,
                                                    int64_t{128} << 20, int64_t{512} << 20);
  const TensorType type{DType::F32, {beyond_caches / 4}};
  Builder b;
  b.output("y", b.neg(b.input("x", type)));
  return 2 * static_cast<double>(type.bytes()) /
         time_graph(std::move(b), Precision::Own, backend, timing);
}

std::vector<Rate> measure_rates(const std::shared_ptr<Backend>& backend,
                                const TimingOptions& timing) {
  const DeviceInfo& device = backend->device().info();
  std::vector<Rate> rates;
  const auto add_gemm = [&](Precision precision, double DeviceInfo::* peak) {
    rates.push_back({fmt::format("{} GEMM", name_of(precision)), "FLOP/s",
                     gemm_rate(precision, backend, timing), device.*peak, peak});
  };
  add_gemm(Precision::Fp32, &DeviceInfo::fp32_flops);
  if (Target::of(device).features.mma_m16n8k16) {  // TF32 and BF16 came with this instruction
    add_gemm(Precision::Tf32, &DeviceInfo::tf32_flops);
    add_gemm(Precision::Bf16, &DeviceInfo::fp16_flops);
  }
  if (device.kind == DeviceKind::Cuda) add_gemm(Precision::Fp16, &DeviceInfo::fp16_flops);
  rates.push_back({"memory", "B/s", bandwidth(backend, timing), device.bytes_per_second,
                   &DeviceInfo::bytes_per_second});
  progress("");
  return rates;
}

/// A rate that is suspiciously low would make every later roofline look good, so it is not kept.
void keep_peak_rates(DeviceInfo device, const std::vector<Rate>& rates) {
  for (const Rate& rate : rates) {
    if (!rate.is_low()) device.*rate.peak = rate.measured;
  }
  if (device.tf32_flops == 0) device.tf32_flops = device.fp32_flops;
  if (device.fp16_flops == 0) device.fp16_flops = device.fp32_flops;
  store_peak_rates(device);
}

/// Like `open_backend`, but if "auto" finds no GPU, adds the reason to `facts`.
std::shared_ptr<Backend> open_device(const std::string& device, std::vector<Fact>& facts) {
  if (device != "auto") return open_backend(device);
  try {
    return open_backend("cuda");
  } catch (const DeviceError& error) {
    facts.push_back({"GPU", "none", fmt::format("Models will run on the CPU: {}.", error.what()),
                     "If this machine has an NVIDIA card, check that `nvidia-smi` shows it and "
                     "that the CUDA libraries can be found. Otherwise nothing is wrong."});
  }
  return open_backend("cpu");
}

Sheet sheet_of(const std::vector<Rate>& rates) {
  Sheet sheet{{{""}, {"measured", Align::Right}}};
  if (rates.front().data_sheet > 0) {
    sheet.columns.insert(sheet.columns.end(), {{"data sheet", Align::Right}, {"", Align::Right}});
  }
  for (const Rate& rate : rates) {
    sheet.rows.push_back({rate.name, rate.text(rate.measured)});
    if (rates.front().data_sheet <= 0 || rate.data_sheet <= 0) continue;
    sheet.rows.back().emplace_back(rate.text(rate.data_sheet));
    sheet.rows.back().emplace_back(fmt::format("{:.0f}%", 100 * rate.measured / rate.data_sheet));
  }
  return sheet;
}

Report report_of(const std::vector<Fact>& facts, const std::vector<Rate>& rates,
                 const DeviceInfo& device) {
  Report report(device.name);
  Report::Facts values;
  for (const Fact& fact : facts) {
    if (!fact.value.empty()) values.emplace_back(fact.topic, fact.value);
  }
  report.facts(values);
  if (!rates.empty()) report.sheet(sheet_of(rates));
  bool healthy = true;
  for (const Fact& fact : facts) {
    if (fact.problem.empty()) continue;
    healthy = false;
    report.callout(fact.problem, {{"remedy", fact.remedy}});
  }
  if (healthy) report.paragraph("Nothing is wrong.");
  return report;
}

Json json_of(const std::vector<Fact>& facts, const std::vector<Rate>& rates,
             const DeviceInfo& device) {
  const auto fact_json = [](const Fact& fact) {
    return Json::object({{"topic", fact.topic},
                         {"value", fact.value},
                         {"problem", fact.problem},
                         {"remedy", fact.remedy}});
  };
  const auto rate_json = [](const Rate& rate) {
    return Json::object({{"name", rate.name},
                         {"unit", rate.unit},
                         {"measured", rate.measured},
                         {"data_sheet", rate.data_sheet > 0 ? Json(rate.data_sheet) : Json()}});
  };
  return Json::object({{"schema", kSchema},
                       {"device", device.name},
                       {"libraries", device.libraries},
                       {"facts", Json::array(facts, fact_json)},
                       {"rates", Json::array(rates, rate_json)}});
}

Status doctor(const Arguments& arguments) {
  const TimingOptions timing{0.1, arguments.number("duration", 0.3)};
  std::vector<Fact> facts;
  const std::shared_ptr<Backend> backend = open_device(read_device(arguments), facts);
  const DeviceInfo& device = backend->device().info();
  if (device.kind == DeviceKind::Cpu) facts.push_back({"threads", std::to_string(thread_count())});

  // Diagnose before the benchmarks, which drive even a healthy card to its power cap.
  for (Fact& fact : backend->diagnose()) facts.push_back(std::move(fact));

  // If the card is full or broken, the rest of the report is needed most, so go on.
  std::vector<Rate> rates;
  std::optional<Fact> failure;
  try {
    rates = measure_rates(backend, timing);
    keep_peak_rates(device, rates);
  } catch (const DeviceError& error) {
    failure = {"rates", "", fmt::format("A test run failed: {}.", error.what()),
               "Free the device's memory, and fix the problems listed above."};
  }
  for (Fact& fact : examine_environment()) facts.push_back(std::move(fact));
  if (failure) facts.push_back(*failure);
  for (const Rate& rate : rates) {
    if (!rate.is_low()) continue;
    facts.push_back({rate.name, "",
                     fmt::format("{} reaches only {:.0f}% of the data sheet's rate.", rate.name,
                                 100 * rate.measured / rate.data_sheet),
                     "Look for another process on the card, a lowered clock or power limit, or a "
                     "partitioned card; `nvidia-smi -q` shows all three."});
  }
  print_text(report_of(facts, rates, device).text());
  write_json(arguments, json_of(facts, rates, device));
  return failure ? Status::DeviceFailed : Status::Done;
}

}  // namespace

Command doctor_command() {
  return {.name = "doctor",
          .summary = "Check the GPU, driver and libraries, and measure the peak rates",
          .examples = {"netlap doctor", "netlap doctor --device cpu --threads 4"},
          .groups = {device_options(),
                     {"Timing", {{"duration", "S", "Seconds of timing for each rate (0.3)"}}},
                     {"Results", {json_option()}}},
          .run = doctor};
}

}  // namespace netlap
