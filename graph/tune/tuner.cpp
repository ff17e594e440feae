#include "graph/tune/tuner.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "runtime/base/notice.h"
#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"
#include "runtime/base/work_ahead.h"

namespace netlap {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Measurement, name, seconds, workspace_bytes, tensor_cores,
                                   deterministic, rejected, kernel)

namespace {

/// For the device or for the compiler. That does not count against the budget.
double seconds_waited() { return DeviceTurn::seconds_waited() + WorkAhead::seconds_waited(); }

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

}  // namespace

/// One race under way.
class Tuner::Benchmark {
 public:
  Benchmark(Tuner& tuner, const Race& race)
      : tuner_(tuner), race_(race), choice_{race.key}, spent_before_(tuner.spent_) {}

  void try_all() {
    if (race_.reference) {
      naming("the reference", [&] { expected_ = trial_run(race_.reference()).spot_check(); });
    }
    for (const bool slow : {false, true}) {
      if (slow && best_ <= race_.good_seconds + kNotWorthBuildingSeconds) break;
      int tried = 0;
      for (const Contender& contender : race_.contenders) {
        if (contender.slow_to_build != slow || (slow && ++tried > kMostSlowToBuild)) continue;
        if (best_ < HUGE_VAL && is_over_budget()) {
          is_cut_short_ = true;
          return;
        }
        if (is_good_enough() || (contender.lacks_tensor_cores && is_beyond_fp32_peak())) {
          choice_.candidates.push_back({contender.name});
          continue;
        }
        enter(contender);
        const double seconds = choice_.candidates.back().seconds;
        if (race_.is_ranked && seconds > std::max(TrialRun::kLongSeconds, 10 * best_)) break;
      }
    }
    if (best_ == HUGE_VAL && race_.last_resort) enter(*race_.last_resort);
  }

  Choice decide() {
    if (best_ == HUGE_VAL) {
      const auto reason = [](const Measurement& m) { return m.name + ": " + m.rejected; };
      choice_.candidates.resize(std::min<size_t>(choice_.candidates.size(), 3));
      fail_device("no candidate works for {} ({})", race_.label,
                  join(choice_.candidates, "; ", reason));
    }
    if (leaders_.size() > 1) run_final();
    choice_.winner = choice_.candidates[leader()].name;
    return choice_;
  }

  /// Whether some contender lacked time, memory or a quiet card, so that another run could end
  /// differently.
  bool is_provisional() const {
    // The tuner's own clock moves only for races within this one, which may have been cut short.
    const bool inner_lacked_time = !tuner_.has_budget() && tuner_.spent_ != spent_before_;
    return is_cut_short_ || met_transient_error_ || was_disturbed_ || inner_lacked_time ||
           tuner_.provisional_uses_ != provisional_uses_before_;
  }

  /// By the tuner so far. A region's race holds those of its launches, which must not count twice.
  double spent() const {
    return spent_before_ + watch_.seconds() - (seconds_waited() - waited_before_);
  }

 private:
  static constexpr int kMostSlowToBuild = 2;
  /// A contender that is slow to build must stand to gain this much. Short launches are far from
  /// their roofline whatever the kernel.
  static constexpr double kNotWorthBuildingSeconds = 20e-6;
  static constexpr int kPatience = 16;
  /// A contender this many times slower than the best uses up a quarter of the patience. Beside our
  /// depthwise kernels cuDNN's precompiled engines all are, and many launch a kernel for each
  /// group.
  static constexpr double kFarBehind = 16;
  static constexpr int kMostFinalists = 4;
  /// Two timings within this factor are too close to tell apart.
  static constexpr double kClose = 1.1;
  /// An H200 at its power limit lowers its clock for some tenths of a second, which has made a
  /// timing up to 1.27 times as long.
  static constexpr double kMostDrift = 1.4;

  struct Entry {
    size_t index;
    Program program;
  };

  TrialRun trial_run(Program program) const {
    return {std::move(program), race_.input_ranges, tuner_.device_, tuner_.scratch_};
  }

  size_t leader() const {
    const auto time_of = [&](const auto& entry) {
      return choice_.candidates[entry.second.index].seconds;
    };
    return std::ranges::min_element(leaders_, {}, time_of)->second.index;
  }

  /// Gives how many times longer the earlier timing was.
  double time_again(const Entry& entry, int rounds) {
    TrialRun run = trial_run(entry.program);
    double& seconds = choice_.candidates[entry.index].seconds;
    const double again = time(run, rounds);
    return std::exchange(seconds, std::min(seconds, again)) / again;
  }

  /// Times the closest leaders again, since among dozens the first place is partly luck, and also
  /// the one that ran first. If any has become faster, the card was slow for a part of the race,
  /// and the other leaders get a second timing too.
  void run_final() {
    const auto index_of = [](const auto& leader) { return leader.second.index; };
    const size_t earliest = index_of(*std::ranges::min_element(leaders_, {}, index_of));
    const bool is_close = std::next(leaders_.begin())->first <= best_ * kClose;
    std::vector<const Entry*> others;
    double drift = 1;
    int place = 0;
    for (const auto& [seconds, entry] : leaders_) {
      if (is_close && ++place <= kMostFinalists && seconds <= best_ * kClose) {
        drift = std::max(drift, time_again(entry, 5));
      } else if (entry.index == earliest && seconds > best_) {
        drift = std::max(drift, time_again(entry, 2));
      } else {
        others.push_back(&entry);
      }
    }
    if (drift <= kClose) return;
    for (const Entry* entry : others) {
      is_cut_short_ |= is_over_budget();
      if (!is_cut_short_) time_again(*entry, 5);
    }
  }

  bool is_over_budget() const { return spent() > tuner_.budget_start_ + tuner_.budget_; }

  /// This halves the races of ResNet-50 at batch 256, for a step that is 0.1% slower.
  bool is_good_enough() const {
    return best_ <= race_.good_seconds && behind_in_a_row_ >= kPatience;
  }

  bool is_beyond_fp32_peak() const {
    return best_ < HUGE_VAL && choice_.candidates[leader()].tensor_cores &&
           best_ * tuner_.device_.info().fp32_flops < race_.flops;
  }

  void naming(std::string_view contender, const std::function<void()>& work) const {
    try {
      work();
    } catch (const DeviceError& error) {
      fail_device("while tuning {}, with {}: {}", race_.label, contender, error.what());
    }
  }

  /// Repeats a timing that another process disturbed, unless the race is spoiled already.
  double time(TrialRun& run, int rounds) {
    constexpr int kMostAttempts = 4;
    double fastest = HUGE_VAL;
    for (int attempt = 0; attempt < (was_disturbed_ ? 1 : kMostAttempts); ++attempt) {
      fastest = std::min(fastest, run.time(best_, rounds));
      if (!tuner_.probe_.is_shared()) return fastest;
    }
    was_disturbed_ = true;
    if (!std::exchange(tuner_.told_of_sharing_, true)) {
      notice(
          "another process is using the GPU, so timings are unreliable; the choices that they "
          "affect are not cached, and the next run tunes them again");
    }
    return fastest;
  }

  void measure(Program program, Measurement& measurement) {
    TrialRun run = trial_run(program);
    measurement.kernel = run.kernel_names();
    const std::vector<Tensor> actual = run.spot_check();
    if (expected_.empty()) expected_ = actual;
    if (const double error = spot_check_error(actual, expected_); error > race_.tolerance) {
      measurement.rejected = std::isinf(error)
                                 ? "its result has a NaN or an infinity that the reference lacks"
                                 : fmt::format("its result is off by {:.1e}", error);
      return;
    }
    measurement.seconds = time(run, 2);
    const int weight = measurement.seconds > kFarBehind * best_ ? kPatience / 4 : 1;
    behind_in_a_row_ = measurement.seconds < best_ ? 0 : behind_in_a_row_ + weight;
    best_ = std::min(best_, measurement.seconds);
    leaders_.emplace(measurement.seconds, Entry{choice_.candidates.size(), std::move(program)});
    leaders_.erase(leaders_.upper_bound(best_ * kMostDrift), leaders_.end());
  }

  /// A library reports some transient failures as ordinary ones, so a contender that was built and
  /// then fails gets a second attempt, as does one that fails with a TransientError.
  void enter(const Contender& contender) {
    progress(fmt::format("tuning {}: {} of {}, {}", race_.label, choice_.candidates.size() + 1,
                         race_.contenders.size(), contender.name));
    Measurement measurement;
    for (const bool is_last_attempt : {false, true}) {
      measurement = {contender.name};
      bool was_built = false;
      try {
        Program program = contender.build();
        was_built = true;
        measurement = describe(contender.name, program);
        measure(std::move(program), measurement);
        break;
      } catch (const Error& error) {
        measurement.rejected = error.what();
        naming(contender.name, [&] { tuner_.device_.synchronize(); });  // the device may be lost
        const bool is_transient = dynamic_cast<const TransientError*>(&error) != nullptr;
        met_transient_error_ |= is_transient && is_last_attempt;
        if (!is_transient && !was_built) break;
      }
    }
    choice_.candidates.push_back(std::move(measurement));
  }

  Tuner& tuner_;
  const Race& race_;
  Choice choice_;
  double spent_before_;
  Stopwatch watch_;
  double waited_before_ = seconds_waited();
  int64_t provisional_uses_before_ = tuner_.provisional_uses_;
  std::vector<Tensor> expected_;
  double best_ = HUGE_VAL;
  int behind_in_a_row_ = 0;
  bool is_cut_short_ = false;
  bool met_transient_error_ = false;
  bool was_disturbed_ = false;
  /// By their first timing, those that a slow spell of the card may have cost the race.
  std::multimap<double, Entry> leaders_;
};

std::string Tuner::disk_key(const std::string& key) const {
  const DeviceInfo& info = device_.info();
  return fmt::format("{}: {} ({} SMs)\n{}\n{}", engine_sources_digest(), info.name,
                     info.multiprocessors, info.libraries, key);
}

std::optional<Choice> Tuner::cached(const std::string& key) {
  if (const auto found = known_.find(key); found != known_.end()) {
    provisional_uses_ += found->second.is_provisional ? 1 : 0;
    return found->second.choice;
  }
  const std::optional<std::string> stored = disk_.load(disk_key(key));
  if (!stored) return std::nullopt;
  try {
    const auto json = nlohmann::json::parse(*stored);
    const Choice choice{key, json.at("winner"), json.at("candidates")};
    known_[key] = {choice};
    return choice;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

Choice Tuner::run(const Race& race) {
  Benchmark benchmark(*this, race);
  try {
    benchmark.try_all();
    const Result result{benchmark.decide(), benchmark.is_provisional()};
    known_[race.key] = result;
  } catch (const Error&) {
    // To a race around this one, the failure would look like a contender that can never work.
    provisional_uses_ += benchmark.is_provisional() ? 1 : 0;
    throw;
  }
  spent_ = benchmark.spent();
  const auto& [choice, is_provisional] = known_[race.key];
  if (is_provisional) {
    ++provisional_uses_;
  } else {
    const nlohmann::json json = {{"winner", choice.winner}, {"candidates", choice.candidates}};
    disk_.store(disk_key(race.key),
                json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  }
  return choice;
}

void Tuner::release_scratch() {
  constexpr size_t kMostKnown = 1024;  // the disk has them too
  if (known_.size() > kMostKnown) known_.clear();
  scratch_ = {};
}

}  // namespace netlap
