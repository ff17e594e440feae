#include <algorithm>
#include <exception>
#include <set>

#include "ops/launch/open_backend.h"
#include "runtime/base/notice.h"
#include "runtime/measure/sharing_probe.h"
#include "tools/cli/shared_options.h"
#include "tools/explain/curves.h"
#include "tools/explain/layers.h"
#include "tools/explain/statistics.h"
#include "tools/explain/variants.h"
#include "tools/profile/step.h"

namespace netlap {
namespace {

constexpr size_t kMaxCurves = 64;
constexpr size_t kTracedCliffs = 6;  ///< per curve; each needs two points recompiled

std::vector<Range> read_ranges(const Arguments& arguments) {
  std::vector<Range> ranges;
  for (const std::string& text : arguments.texts("over")) ranges.push_back(Range::parse(text));
  if (ranges.empty() || ranges.size() > 2) {
    fail("give --over once or twice, as in --over batch=1:64:x2 or --over k=24:40");
  }
  if (ranges.size() == 2 && ranges[0].name == ranges[1].name) {
    fail("--over names \"{}\" twice", ranges[0].name);
  }
  return ranges;
}

Point point_of(const Program& program, int64_t value, StepTime time) {
  Point point{.value = value,
              .step = {time.median, time.min, time.p95},
              .peak_bytes = program.peak_bytes()};
  for (const auto* ports : {&program.inputs, &program.outputs}) {
    for (const Port& port : *ports) point.bytes += port.operand.view.type().bytes();
  }
  for (const Launch& launch : program.launches) point.flops += launch.info.flops;
  const auto heaviest = std::ranges::max_element(program.launches, {}, [](const Launch& launch) {
    return std::pair(launch.info.flops, launch.info.bytes);
  });
  if (heaviest != program.launches.end()) {
    point.engine = engine_label(heaviest->info.engine, heaviest->info.region_choice);
  }
  return point;
}

class Sweeper {
 public:
  explicit Sweeper(const Arguments& arguments)
      : timing_{arguments.number("warmup", 0.05), arguments.number("duration", 0.2)},
        sweep_{arguments.operands[0], arguments.has("train"), {}, read_ranges(arguments)} {
    for (const Variant& variant : variants_of(arguments)) add_curves(variant);
    backend_ = open_backend(read_device(arguments));
    sweep_.device = backend_->device().info();
  }

  /// The curves are interleaved at each value, so that clock drift affects them equally.
  void time_points() {
    for (const int64_t value : sweep_.ranges[0].values) {
      for (size_t curve = 0; curve < sweep_.curves.size(); ++curve) try_point(curve, value);
    }
    if (std::ranges::all_of(sweep_.curves, [](auto& curve) { return curve.points.empty(); })) {
      throw_first_failure();
    }
  }

  /// Times both sides of each cliff again, in turns, and keeps the lower times. That may move a
  /// cliff to the next point, which is then timed again too.
  void confirm_cliffs() {
    for (size_t index = 0; index < sweep_.curves.size(); ++index) {
      Curve& curve = sweep_.curves[index];
      std::set<size_t> retimed;
      const auto is_new = [&](const Cliff& cliff) { return !retimed.contains(cliff.after); };
      for (curve.mark_cliffs(); std::ranges::any_of(curve.cliffs, is_new); curve.mark_cliffs()) {
        const size_t after = std::ranges::find_if(curve.cliffs, is_new)->after;
        retimed.insert(after);
        if (!shows_cliff_again(index, after)) curve.unconfirmed.push_back(after);
      }
    }
  }

  /// Once CUPTI has traced, all later launches are slower, so this comes after all timing.
  void explain_cliffs() {
    for (size_t index = 0; index < sweep_.curves.size(); ++index) {
      Curve& curve = sweep_.curves[index];
      std::vector<Cliff> steepest = curve.cliffs;
      std::ranges::sort(steepest, std::greater(), &Cliff::steepness);
      steepest.resize(std::min(steepest.size(), kTracedCliffs));
      for (size_t i = 0; i < curve.cliffs.size(); ++i) {
        const size_t after = curve.cliffs[i].after;
        if (std::ranges::count(steepest, after, &Cliff::after) == 0) continue;
        try {
          curve.causes[i] = CliffCause::of(trace(index, after - 1), trace(index, after));
        } catch (const Error& error) {
          notice(fmt::format("a cliff could not be traced: {}", error.what()));
        }
      }
    }
    progress("");
  }

  const Sweep& result() const { return sweep_; }

  void throw_first_failure() const {
    if (first_failure_) std::rethrow_exception(first_failure_);
  }

 private:
  void add_curves(const Variant& variant) {
    if (sweep_.ranges.size() == 1) {
      sweep_.curves.push_back({variant.name});
      arguments_.push_back(variant.arguments);
      return;
    }
    const auto& [name, values] = sweep_.ranges[1];
    if (arguments_.size() + values.size() > kMaxCurves) {
      fail("the second --over makes a curve of each value, and at most {} fit", kMaxCurves);
    }
    for (const int64_t value : values) {
      sweep_.curves.push_back(
          {joined_names(variant.name, fmt::format("{}={}", name, value)), value});
      arguments_.push_back(with_size(variant.arguments, name, value));
    }
  }

  std::string label(size_t curve, int64_t value) const {
    return joined_names(fmt::format("{}={}", sweep_.ranges[0].name, value),
                        sweep_.curves[curve].name);
  }

  ReadyStep build(size_t curve, int64_t value) const {
    return build_step(with_size(arguments_[curve], sweep_.ranges[0].name, value), backend_);
  }

  /// A size that fails, for example for lack of memory, is recorded and does not end the sweep.
  void try_point(size_t curve, int64_t value) {
    try {
      const ReadyStep step = build(curve, value);
      const SharingWatch watch(backend_->device());
      progress(fmt::format("timing {}, on the way to {}", label(curve, value),
                           sweep_.ranges[0].values.back()));
      sweep_.curves[curve].points.push_back(
          point_of(step.executable->program(), value, time_steps(*step.executable, timing_)));
      sweep_.curves[curve].points.back().device_was_shared = watch.was_shared();
    } catch (const Error& error) {
      sweep_.failures.push_back(fmt::format("{}: {}", label(curve, value), error.what()));
      if (!first_failure_) first_failure_ = std::current_exception();
    }
  }

  bool shows_cliff_again(size_t curve, size_t after) {
    const std::span<Point> sides = std::span(sweep_.curves[curve].points).subspan(after - 1, 2);
    progress(fmt::format("timing {} again", label(curve, sides[1].value)));
    const std::vector<StepTime> times = time_again(curve, sides[0].value, sides[1].value);
    std::vector<Timing> timings;
    for (size_t i = 0; i < 2; ++i) {
      timings.push_back({times[i].median, times[i].min, sides[i].work()});
    }
    const bool rises = sides[1].step.median > sides[0].step.median;
    for (size_t i = 0; i < 2; ++i) {
      if (times[i].median < sides[i].step.median)
        sides[i].step = {times[i].median, times[i].min, times[i].p95};
    }
    const std::vector<Cliff> found = find_cliffs(timings);
    return !found.empty() && (found[0].time_ratio > 1) == rises;
  }

  /// One after the other if both do not fit into memory together.
  std::vector<StepTime> time_again(size_t curve, int64_t first, int64_t second) const {
    try {
      const ReadyStep steps[] = {build(curve, first), build(curve, second)};
      for (const ReadyStep& step : steps) time_steps(*step.executable, {timing_.warmup_seconds, 0});
      return time_interleaved(
          std::array{&steps[0].executable->recording(), &steps[1].executable->recording()},
          timing_.duration_seconds);
    } catch (const DeviceError&) {
      const StepTime time = time_steps(*build(curve, first).executable, timing_);
      return {time, time_steps(*build(curve, second).executable, timing_)};
    }
  }

  ProfileRecord trace(size_t curve, size_t index) const {
    const Point& point = sweep_.curves[curve].points[index];
    progress(fmt::format("tracing {}", label(curve, point.value)));
    ReadyStep step = build(curve, point.value);
    step.record.step = point.step;
    time_ops(step);
    return std::move(step.record);
  }

  TimingOptions timing_;
  Sweep sweep_;
  std::vector<Arguments> arguments_;  ///< for each curve
  std::shared_ptr<Backend> backend_;
  std::exception_ptr first_failure_;
};

Status sweep(const Arguments& arguments) {
  Sweeper sweeper(arguments);
  sweeper.time_points();
  sweeper.confirm_cliffs();
  sweeper.explain_cliffs();
  const Sweep& result = sweeper.result();
  const Report report = report_of(result, arguments.has("all"));
  print_text(report.text());
  write_json(arguments, to_json(result));
  write_reports(arguments, report, sheet_of(result));
  if (arguments.has("svg")) write_output(arguments, "svg", plot_of(result).svg().source() + '\n');
  sweeper.throw_first_failure();
  return Status::Done;
}

}  // namespace

Command sweep_command() {
  std::vector<OptionGroup> groups = variant_options();
  for (OptionGroup& group : groups) {
    for (Option& option : group.options) {
      if (option.name == "warmup") option.help = "Seconds of warm-up at each point (0.05)";
      if (option.name == "duration") option.help = "Seconds of timing at each point (0.2)";
    }
  }
  groups.insert(groups.begin(),
                {"Sweep",
                 {{"over", "NAME=FROM:TO[:STEP]",
                   "batch, a named dimension or a single layer's size; a step of x2 doubles, and "
                   "NAME=A,B,C lists values. Given twice, the second makes a curve of each value",
                   Option::Kind::Repeated},
                  {"all", "", "List every point and every cliff"}}});
  groups.push_back(report_options());
  groups.back().options.push_back({"svg", "FILE", "The plot alone", Option::Kind::Output});
  return {.name = "sweep",
          .summary = "Time a range of sizes and mark the cliffs",
          .operands = "MODEL",
          .least_operands = 1,
          .most_operands = 1,
          .examples = {"netlap sweep resnet50 --precision fp16 --over batch=1:256:x2",
                       "netlap sweep conv:n=32,c=64,h=128,w=128,kernel=3 --precision fp16 "
                       "--over k=24:48 --tune off,on --svg filters.svg"},
          .groups = std::move(groups),
          .run = sweep};
}

}  // namespace netlap
