#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/base/error.h"
#include "runtime/distributed/communicator.h"
#include "runtime/distributed/rank_place.h"
#include "runtime/execute/device.h"

namespace netlap {

class Watchdog;

struct GroupOptions {
  /// The longest that a rank waits for the others.
  double timeout_seconds = 300;
  /// The most bytes of gradients that one collective sums, unless a single parameter has more.
  int64_t bucket_bytes = 25 << 20;
  /// Ends the process when the other ranks are lost; see Watchdog::GiveUp.
  std::function<void(const std::string&)> give_up;
};

/// Thrown on every rank that goes on while another has failed. Pass it to `ProcessGroup::agree_on`.
class OtherRankFailed : public Error {
 public:
  using Error::Error;
};

/// The ranks of one run, as their host code sees them. All ranks make the same calls in the same
/// order, and each call returns once all have made it. The exception is a rank that has failed: it
/// calls `agree_on`, and whichever call the others make next throws OtherRankFailed.
///
/// A group of one rank needs no library, and its calls return at once.
class ProcessGroup {
 public:
  using Connect = std::function<std::shared_ptr<Communicator>()>;

  ProcessGroup();
  /// Waits for all ranks. The device must outlive the group.
  ProcessGroup(RankPlace place, Device& device, const Connect& connect, GroupOptions options);
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  ~ProcessGroup();

  int rank() const { return place_.rank; }
  int size() const { return place_.size; }
  /// Rank 0 tunes, prints and writes.
  bool leads() const { return place_.rank == 0; }
  const GroupOptions& options() const { return options_; }
  /// Null unless it has connected.
  const std::shared_ptr<Communicator>& communicator() const { return communicator_; }

  /// A barrier. Work that is known to be long may add to the timeout.
  void meet(double extra_seconds = 0);
  /// Of up to eight numbers.
  std::vector<double> sum(std::vector<double> values);
  /// Each rank's value, in the order of the ranks.
  std::vector<double> gather(double value);
  std::vector<std::string> gather(const std::string& text);
  /// Rank 0's text.
  std::string broadcast(std::string text);
  /// Overwrites the elements with rank 0's.
  void broadcast(const Tensor& tensor);
  /// Throws an InputError on each rank whose text is not rank 0's, quoting the first line that
  /// differs.
  void expect_same(const std::string& lines);

  /// Calls `work`, which may use the communicator, under the timeout. Since the last call, no rank
  /// may have done anything that can fail.
  void watch(const std::function<void()>& work);

  /// Makes `error` known to all ranks, and returns that of the lowest rank that has failed.
  std::exception_ptr agree_on(const std::exception_ptr& error);
  /// The last call of every rank.
  void leave();

 private:
  using Table = std::vector<std::vector<double>>;

  /// Every call begins with this one collective, which is why a failure can take any call's place.
  /// Returns a row for each rank: its values, and last the kind of its failure.
  Table exchange(std::vector<double> values, double failure, double extra_seconds);
  /// Throws if a rank has failed.
  Table exchange(std::vector<double> values, double extra_seconds = 0);
  /// Sets `failure_` from the first rank that has failed; false if none has.
  bool learn_failure(const Table& table, std::string own_message);
  void transfer(void* host, int64_t bytes, int root);
  std::string transfer(std::string text, int root);

  RankPlace place_;
  GroupOptions options_;
  Device* device_ = nullptr;
  Memory staging_;
  std::shared_ptr<Communicator> communicator_;
  std::exception_ptr failure_;
  std::unique_ptr<Watchdog> watchdog_;
};

}  // namespace netlap
