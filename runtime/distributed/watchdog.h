#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "runtime/distributed/communicator.h"
#include "runtime/distributed/rank_place.h"
#include "runtime/distributed/roll_call.h"

namespace netlap {

/// A thread that ends the process when a wait for the other ranks lasts too long. Neither NCCL nor
/// MPI can safely be made to return from a blocking collective, so there is nothing to unwind.
class Watchdog {
 public:
  /// Must end the process. The message is empty if another rank reports the same loss.
  using GiveUp = std::function<void(const std::string& message)>;

  Watchdog(RankPlace place, GiveUp give_up);

  /// Once the ranks have met, it can name those that are missing. `run` is the same text on all.
  void connect(Communicator* communicator, const std::string& run);
  /// Must come before the communicator is closed.
  void disconnect();

  /// Calls `work`, and gives up if that takes more than `seconds`, or throws a DeviceError.
  void watch(double seconds, const std::function<void()>& work);

 private:
  struct Wait {
    double limit = 0;
    double waited = 0;
    std::string error;  ///< of the library
  };

  void patrol(const std::stop_token& stop);
  void note_error(const std::string& error);
  void check(double elapsed);
  void give_up();
  std::string diagnosis(const std::vector<int>& absent) const;

  RankPlace place_;
  GiveUp give_up_;
  std::mutex mutex_;
  std::condition_variable_any tick_;
  Communicator* communicator_ = nullptr;
  std::optional<RollCall> roll_call_;
  std::optional<Wait> wait_;
  bool has_answered_ = false;
  std::jthread thread_;  ///< last, so that it ends before the rest goes
};

}  // namespace netlap
