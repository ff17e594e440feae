#include "graph/tune/tuner.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "runtime/base/notice.h"
#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"
#include "runtime/measure/device_turn.h"
#include "runtime/measure/spot_check.h"
#include "runtime/tensor/random.h"

namespace netlap {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Measurement, name, seconds, workspace_bytes, tensor_cores,
                                   deterministic, rejected, kernel)

namespace {

/// Part of the keys on disk. Raise it with a new or faster kernel, so that races are run again.
constexpr int kGeneration = 2;

/// A prime, so that an indexing fault cannot land on an equal value by some power of two.
constexpr int64_t kNoiseElements = 2'000'003;

/// A run of this length is timed well enough by itself.
constexpr double kLongSeconds = 0.05;

Measurement describe(std::string name, const Program& program) {
  Measurement measurement{std::move(name)};
  for (const Launch& launch : program.launches) {
    measurement.tensor_cores |= launch.info.tensor_cores;
    measurement.deterministic &= launch.info.deterministic;
    measurement.workspace_bytes =
        std::max(measurement.workspace_bytes, launch.kernel->workspace_bytes());
  }
  return measurement;
}

/// Integers hold signs or positions, which rounding flips outright in a few places.
double difference(const Tensor& actual, const Tensor& expected) {
  if (is_float(actual.dtype())) return relative_error(actual, expected);
  const std::vector<double> found = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  return std::transform_reduce(found.begin(), found.end(), wanted.begin(), 0.0, std::plus(),
                               std::not_equal_to()) /
         static_cast<double>(found.size());
}

}  // namespace

/// One program in the tuner's scratch memory, on random inputs.
class Tuner::Heat {
 public:
  Heat(Tuner& tuner, Program program)
      : tuner_(tuner),
        residents_(tuner.device_),
        executable_(std::move(program), residents_, tuner.scratch_) {
    tuner.scratch_ = executable_.arena();
    const std::vector<Port>& inputs = executable_.program().inputs;
    for (size_t i = 0; i < inputs.size(); ++i) fill(inputs[i].operand, 4099 * (i % 256));
  }

  /// Runs once, and returns the elements of each output that are checked.
  std::vector<Tensor> sample() {
    Device& device = tuner_.device_;
    const std::vector<Port>& outputs = executable_.program().outputs;
    for (const Port& port : outputs) {
      device.fill(executable_.address(port.operand), 0xff, port.operand.view.type().bytes());
    }
    first_run_ = executable_.recording().time(1);
    std::vector<Tensor> samples;
    for (const Port& port : outputs) {
      const View& view = port.operand.view;
      const SpotCheck spots(view.count());
      const int64_t run = spots.run;
      const Tensor runs({view.dtype, {SpotCheck::kRuns, run}});
      for (int64_t i = 0; i < SpotCheck::kRuns; ++i) {
        const int64_t first = spots.start(i);
        const int64_t size = size_of(view.dtype);
        device.copy(runs.data() + i * run * size, executable_.address(port.operand) + first * size,
                    run * size);
      }
      device.synchronize();
      if (!is_float(view.dtype)) {
        samples.push_back(runs);
        continue;
      }
      // Noise can be a negative variance. What is left unwritten still differs from its true value.
      const Tensor& values = samples.emplace_back(runs.cast(DType::F64));
      std::ranges::replace_if(values.values<double>(), [](double v) { return std::isnan(v); }, 0);
    }
    return samples;
  }

  std::string kernels() { return join(executable_.recording().kernel_names(), " + "); }

  /// One bounded trial if that is far above `best`; else the best of `rounds` careful ones.
  double time(double best, int rounds) {
    constexpr double kRoundSeconds = 300e-6;
    // A short first run may be mostly the loading of its kernels, so that one is made again.
    const double trial = first_run_ > kLongSeconds ? first_run_ : executable_.recording().time(1);
    if (trial > 1.25 * best + 50e-6 || trial > kLongSeconds) return trial;
    // Launching costs more than a short kernel takes, so those are timed as a chain in one launch.
    const int repeats = static_cast<int>(std::clamp(kRoundSeconds / trial, 1.0, 16.0));
    std::vector<BoundLaunch> chain;
    for (int i = 0; i < repeats; ++i) {
      for (BoundLaunch launch : executable_.launches()) {
        launch.after.assign(chain.empty() ? 0 : 1, static_cast<int>(chain.size()) - 1);
        chain.push_back(std::move(launch));
      }
    }
    const std::unique_ptr<Recording> recording = tuner_.device_.record(std::move(chain));
    double fastest = HUGE_VAL;
    const int steps = trial > 2 * kRoundSeconds ? 1 : 2;
    for (int round = 0; round < rounds; ++round)
      fastest = std::min(fastest, recording->time(steps));
    return fastest / repeats;
  }

 private:
  void fill(const Operand& operand, int64_t skipped) {
    Device& device = tuner_.device_;
    const DType dtype = operand.view.dtype;
    const int64_t size = size_of(dtype);
    Memory& noise = tuner_.noise_[dtype];
    if (!noise) {
      // Integers other than bytes are all zero, which is a valid index into anything.
      const Tensor values = random_uniform({dtype, {kNoiseElements}}, 1, is_float(dtype) ? -1 : 0,
                                           dtype == DType::U8 ? 256 : 1);
      noise = device.allocate(values.bytes());
      device.copy(noise.get(), values.data(), values.bytes());
    }
    std::byte* start = executable_.address({operand.buffer});
    const int64_t bytes = executable_.program().buffers[operand.buffer].bytes;
    int64_t filled = std::min(bytes, (kNoiseElements - skipped) * size);
    device.copy(start, noise.get() + skipped * size, filled);
    for (; filled < bytes; filled *= 2) {
      device.copy(start + filled, start, std::min(filled, bytes - filled));
    }
  }

  Tuner& tuner_;
  Residents residents_;
  Executable executable_;
  DeviceTurn turn_;
  double first_run_ = 0;
};

/// One race under way.
class Tuner::Judge {
 public:
  Judge(Tuner& tuner, const Race& race)
      : tuner_(tuner), race_(race), choice_{race.key}, spent_before_(tuner.spent_) {}

  /// False if some contender lacked time or memory, so that another day could end differently.
  bool try_all() {
    if (race_.reference) {
      naming("the reference", [&] { expected_ = Heat(tuner_, race_.reference()).sample(); });
    }
    for (const bool slow : {false, true}) {
      if (slow && best_ < HUGE_VAL && choice_.candidates[leader()].tensor_cores) break;
      int tried = 0;
      for (const Contender& contender : race_.contenders) {
        if (contender.slow_to_build != slow || (slow && ++tried > kMostSlowToBuild)) continue;
        if (best_ < HUGE_VAL && is_overdue()) return false;
        if (is_settled() || (contender.lacks_tensor_cores && is_beyond_plain_arithmetic())) {
          choice_.candidates.push_back({contender.name});
          continue;
        }
        enter(contender);
        if (race_.is_ranked &&
            choice_.candidates.back().seconds > std::max(kLongSeconds, 10 * best_))
          break;
      }
    }
    if (best_ == HUGE_VAL && race_.last_resort) enter(*race_.last_resort);
    // The tuner's own count moves only for races within this one, which may have been cut short.
    return !ran_out_of_memory_ && (tuner_.has_budget() || tuner_.spent_ == spent_before_);
  }

  /// Times the leaders again, since among dozens the first place is partly luck.
  Choice decide() {
    if (best_ == HUGE_VAL) {
      const auto reason = [](const Measurement& m) { return m.name + ": " + m.rejected; };
      choice_.candidates.resize(std::min<size_t>(choice_.candidates.size(), 3));
      fail_device("no candidate works for {} ({})", race_.label,
                  join(choice_.candidates, "; ", reason));
    }
    std::erase_if(leaders_, [&](const auto& entry) { return entry.first > best_ * kClose; });
    if (leaders_.size() > 1) {
      for (auto& [seconds, entry] : leaders_) {
        choice_.candidates[entry.index].seconds = Heat(tuner_, entry.program).time(best_, 5);
      }
    }
    choice_.winner = choice_.candidates[leader()].name;
    return choice_;
  }

  /// By the tuner so far. A region's race holds those of its launches, which must not count twice.
  double spent() const {
    return spent_before_ + watch_.seconds() - (DeviceTurn::seconds_waited() - waited_before_);
  }

 private:
  static constexpr int kMostSlowToBuild = 2;
  static constexpr int kPatience = 16;
  static constexpr size_t kMostLeaders = 4;
  static constexpr double kClose = 1.1;

  struct Entry {
    size_t index;
    Program program;
  };

  size_t leader() const {
    const auto time_of = [&](const auto& entry) {
      return choice_.candidates[entry.second.index].seconds;
    };
    return std::ranges::min_element(leaders_, {}, time_of)->second.index;
  }

  bool is_overdue() const { return spent() > tuner_.spent_at_rest_ + tuner_.budget_; }

  /// Of ResNet-50's races at batch 256 this cuts half, for a step that is 0.1% slower.
  bool is_settled() const { return best_ <= race_.good_seconds && behind_in_a_row_ >= kPatience; }

  bool is_beyond_plain_arithmetic() const {
    return best_ < HUGE_VAL && choice_.candidates[leader()].tensor_cores &&
           best_ * tuner_.device_.info().fp32_flops < race_.flops;
  }

  double error_of(const std::vector<Tensor>& actual) {
    if (expected_.empty()) expected_ = actual;
    double worst = 0;
    for (size_t i = 0; i < actual.size(); ++i) {
      const double error = difference(actual[i], expected_[i]);
      worst = std::isnan(error) ? HUGE_VAL : std::max(worst, error);
    }
    return worst;
  }

  void naming(std::string_view contender, const std::function<void()>& work) const {
    try {
      work();
    } catch (const DeviceError& error) {
      fail_device("while tuning {}, with {}: {}", race_.label, contender, error.what());
    }
  }

  void enter(const Contender& contender) {
    progress(fmt::format("tuning {}: {} of {}, {}", race_.label, choice_.candidates.size() + 1,
                         race_.contenders.size(), contender.name));
    Measurement measurement{contender.name};
    try {
      Program program = contender.build();
      measurement = describe(contender.name, program);
      Heat heat(tuner_, program);
      measurement.kernel = heat.kernels();
      if (const double error = error_of(heat.sample()); error <= race_.tolerance) {
        measurement.seconds = heat.time(best_, 2);
        behind_in_a_row_ = measurement.seconds < best_ ? 0 : behind_in_a_row_ + 1;
        best_ = std::min(best_, measurement.seconds);
        leaders_.emplace(measurement.seconds, Entry{choice_.candidates.size(), std::move(program)});
        if (leaders_.size() > kMostLeaders) leaders_.erase(std::prev(leaders_.end()));
      } else {
        measurement.rejected = fmt::format("its result is off by {:.1e}", error);
      }
    } catch (const Error& error) {
      measurement.rejected = error.what();
      ran_out_of_memory_ |= measurement.rejected.find("out of memory") != std::string::npos;
      naming(contender.name, [&] { tuner_.device_.synchronize(); });  // the device may be lost
    }
    choice_.candidates.push_back(std::move(measurement));
  }

  Tuner& tuner_;
  const Race& race_;
  Choice choice_;
  double spent_before_;
  Stopwatch watch_;
  double waited_before_ = DeviceTurn::seconds_waited();
  std::vector<Tensor> expected_;
  double best_ = HUGE_VAL;
  int behind_in_a_row_ = 0;
  bool ran_out_of_memory_ = false;
  std::multimap<double, Entry> leaders_;
};

std::string Tuner::disk_key(const std::string& key) const {
  const DeviceInfo& info = device_.info();
  return fmt::format("{}: {} ({} SMs)\n{}\n{}", kGeneration, info.name, info.multiprocessors,
                     info.libraries, key);
}

std::optional<Choice> Tuner::recall(const std::string& key) {
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  const std::optional<std::string> stored = disk_.load(disk_key(key));
  if (!stored) return std::nullopt;
  try {
    const auto json = nlohmann::json::parse(*stored);
    return known_[key] = {key, json.at("winner"), json.at("candidates")};
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

Choice Tuner::run(const Race& race) {
  Judge judge(*this, race);
  const bool complete = judge.try_all();
  const Choice choice = judge.decide();
  spent_ = judge.spent();
  if (complete) {
    const nlohmann::json json = {{"winner", choice.winner}, {"candidates", choice.candidates}};
    disk_.store(disk_key(race.key),
                json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  }
  return known_[race.key] = choice;
}

void Tuner::rest() {
  constexpr size_t kMostKnown = 1024;  // the disk has them too
  if (known_.size() > kMostKnown) known_.clear();
  spent_at_rest_ = spent_;
  scratch_ = {};
  noise_.clear();
}

}  // namespace netlap
