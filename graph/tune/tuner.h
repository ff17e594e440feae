#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/base/disk_cache.h"
#include "runtime/execute/choice.h"
#include "runtime/execute/executable.h"

namespace netlap {

struct Contender {
  std::string name;
  /// Makes a planned program. All contenders of a race have the same ports. May throw an Error.
  std::function<Program()> build;
  /// Takes long to build, so it is tried only when no other does the work well.
  bool slow_to_build = false;
  /// Stays off the tensor cores, so it is not tried once another is faster than it could be.
  bool lacks_tensor_cores = false;
};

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
  double tolerance = 0;  ///< relative L2 error; for integers, the share that may differ
  double flops = 0;
  /// Once the best is within this time, 16 contenders in a row that do no better end the race.
  double good_seconds = 0;
};

/// Picks the fastest correct way to do a piece of work, and remembers it on disk.
class Tuner {
 public:
  /// Once `budget_seconds` are spent, a race ends with the first contender that works.
  Tuner(Device& device, double budget_seconds) : device_(device), budget_(budget_seconds) {}

  std::optional<Choice> recall(const std::string& key);
  /// Runs each contender on random data, checks it, and times it. Throws if none is usable.
  Choice run(const Race& race);

  /// Wall time spent in races so far, less that spent waiting for a DeviceTurn.
  double seconds() const { return spent_; }
  bool has_budget() const { return spent_ < spent_at_rest_ + budget_; }

  /// Between two programs: gives back the memory that races take, and renews the budget.
  void rest();

 private:
  class Heat;
  class Judge;

  std::string disk_key(const std::string& key) const;

  Device& device_;
  double budget_;
  double spent_ = 0;
  double spent_at_rest_ = 0;
  DiskCache disk_{"choices"};
  std::map<std::string, Choice> known_;
  Arena scratch_;
  std::map<DType, Memory> noise_;
};

}  // namespace netlap
