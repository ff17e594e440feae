#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/tune/trial_run.h"
#include "runtime/base/disk_cache.h"
#include "runtime/execute/choice.h"
#include "runtime/measure/sharing_probe.h"

namespace netlap {

/// One of the ways to do a piece of work that the tuner times.
struct Contender {
  std::string name;
  /// Makes a planned program. All contenders of a race have the same ports. May throw an Error.
  std::function<Program()> build;
  /// Takes long to build, so it is tried only when no other does the work well.
  bool slow_to_build = false;
  /// Stays off the tensor cores, so it is not tried once another is faster than it could be.
  bool lacks_tensor_cores = false;
};

/// One autotuning problem: several ways to do the same work, of which the fastest correct one wins.
struct Race {
  std::string key;    ///< all that affects the result, apart from the device and its libraries
  std::string label;  ///< for progress lines
  std::vector<Contender> contenders;  ///< the best guess first
  /// The plain program whose outputs the contenders must match. If empty, the first that runs.
  std::function<Program()> reference;
  /// Enters only if no contender works.
  std::optional<Contender> last_resort;
  /// The contenders get worse down the list, so the race ends at one that is far too slow.
  bool is_ranked = false;
  double tolerance = 0;  ///< for `spot_check_error`
  /// The range of an input's random values, by its number, where the default will not do.
  std::map<size_t, Interval> input_ranges;
  double flops = 0;
  /// Once the best is within this time, 16 contenders in a row that do no better end the race.
  double good_seconds = 0;
};

/// Picks the fastest correct way to do a piece of work, and caches the choice on disk.
class Tuner {
 public:
  /// Once `budget_seconds` are spent, a race ends with the first contender that works.
  Tuner(Device& device, double budget_seconds) : device_(device), budget_(budget_seconds) {}

  /// The result of an earlier race with this key, on the same kind of device and libraries.
  std::optional<Choice> cached(const std::string& key);
  /// Runs each contender on random data, checks it, and times it. Throws if none is usable. The
  /// result goes to disk unless another run could end differently: because the budget ran out, a
  /// TransientError kept a contender out or another process disturbed a timing, in this race or in
  /// one that a contender ran to be built.
  Choice run(const Race& race);

  /// Wall time spent in races so far, less that spent waiting for a DeviceTurn or the compiler.
  double seconds() const { return spent_; }
  bool has_budget() const { return spent_ < budget_start_ + budget_; }

  // For use between two programs.
  void renew_budget() { budget_start_ = spent_; }
  void release_scratch();

 private:
  class Benchmark;

  struct Result {
    Choice choice;
    bool is_provisional = false;  ///< good for this process, but not for the disk
  };

  std::string disk_key(const std::string& key) const;

  Device& device_;
  double budget_;
  double spent_ = 0;
  double budget_start_ = 0;
  /// How often a provisional result was made or used. A race during which this grows is one too.
  int64_t provisional_uses_ = 0;
  DiskCache disk_{"choices"};
  std::map<std::string, Result> known_;
  TrialScratch scratch_;
  SharingProbe probe_{device_};
  bool told_of_sharing_ = false;
};

/// A digest of the source files that decide which engines and candidates exist and how fast they
/// are. It is part of the cache's keys, so a build with other kernels tunes again.
std::string_view engine_sources_digest();

}  // namespace netlap
