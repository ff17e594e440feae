#include "runtime/distributed/watchdog.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr std::chrono::duration<double> kTick(0.1);
/// A longer tick means that the process was suspended, and so was not waiting.
constexpr double kLongestTickSeconds = 1;
/// Shorter waits are those of any step, and should not touch the file system.
constexpr double kLongWaitSeconds = 0.5;
/// After the library has reported an error, a launcher first gets time to end the run and name the
/// cause, and then the other ranks get time to answer.
constexpr double kLauncherSeconds = 3;
constexpr double kAnswerSeconds = 2;

}  // namespace

Watchdog::Watchdog(RankPlace place, GiveUp give_up)
    : place_(std::move(place)),
      give_up_(std::move(give_up)),
      thread_([this](const std::stop_token& stop) { patrol(stop); }) {}

void Watchdog::connect(Communicator* communicator, const std::string& run) {
  std::error_code ignored;
  const std::filesystem::path shared = place_.local_size == place_.size
                                           ? std::filesystem::temp_directory_path(ignored)
                                           : std::filesystem::current_path(ignored);
  const std::scoped_lock lock(mutex_);
  communicator_ = communicator;
  roll_call_.emplace(shared / (".netlap-ranks-" + run), place_.rank, place_.size);
}

void Watchdog::disconnect() {
  const std::scoped_lock lock(mutex_);
  communicator_ = nullptr;
}

void Watchdog::watch(double seconds, const std::function<void()>& work) {
  const auto set = [this](std::optional<Wait> wait) {
    const std::scoped_lock lock(mutex_);
    wait_ = std::move(wait);
    if (std::exchange(has_answered_, false)) roll_call_->withdraw();
  };
  set(Wait{seconds});
  try {
    work();
  } catch (const DeviceError& error) {
    // The ranks are out of step now, so the others cannot be told.
    if (std::unique_lock lock(mutex_); roll_call_) {
      note_error(error.what());
      lock.unlock();
      while (true) pause();
    }
    set(std::nullopt);
    throw;
  } catch (...) {
    set(std::nullopt);
    throw;
  }
  set(std::nullopt);
}

void Watchdog::patrol(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const Stopwatch watch;
    tick_.wait_for(lock, stop, kTick, [] { return false; });
    if (wait_) check(watch.seconds() < kLongestTickSeconds ? watch.seconds() : kTick.count());
  }
}

void Watchdog::note_error(const std::string& error) {
  if (error.empty() || !wait_->error.empty()) return;
  wait_->error = error;
  wait_->limit = wait_->waited + kLauncherSeconds + kAnswerSeconds;
}

void Watchdog::check(double elapsed) {
  wait_->waited += elapsed;
  if (communicator_ != nullptr) note_error(communicator_->background_error());
  const double left = wait_->limit - wait_->waited;
  if (left <= 0) {
    give_up();
  } else if (roll_call_ && wait_->waited >= kLongWaitSeconds) {
    // Ranks begin to wait at different times, so each answers well before its own limit.
    const bool opens = left <= (wait_->error.empty() ? wait_->limit / 2 : kAnswerSeconds);
    if (has_answered_ && !roll_call_->is_open()) {
      give_up();
    } else if (!has_answered_ && (opens || roll_call_->is_open())) {
      has_answered_ = roll_call_->answer();
    }
  }
}

void Watchdog::give_up() {
  if (!roll_call_) {
    give_up_(fmt::format("rank {} of {} waited {:.0f} s for the others to start", place_.rank,
                         place_.size, wait_->limit));
  } else if (!has_answered_) {
    give_up_(diagnosis({}));
  } else if (const std::optional<std::vector<int>> absent = roll_call_->close()) {
    give_up_(diagnosis(*absent));
  } else {
    // A launcher kills all ranks when one ends, so let the one that closed it report first.
    std::this_thread::sleep_for(std::chrono::seconds(1));
    give_up_("");
  }
}

std::string Watchdog::diagnosis(const std::vector<int>& absent) const {
  const std::string seen =
      wait_->error.empty()
          ? fmt::format("rank {} waited {:g} s (--rank-timeout)", place_.rank, wait_->limit)
          : fmt::format("rank {} met this: {}", place_.rank, wait_->error);
  if (!has_answered_) {
    return fmt::format("{}; it cannot name the missing rank, since {} cannot be written", seen,
                       roll_call_->folder().parent_path().string());
  }
  if (absent.empty()) return seen + "; every rank is waiting, so a device or a link has failed";
  const bool may_be_unshared =
      place_.local_size < place_.size && std::ssize(absent) >= place_.local_size;
  return fmt::format(
      "{} {} {} dead or stuck{}: {}", absent.size() > 1 ? "ranks" : "rank", join(absent, ", "),
      absent.size() > 1 ? "are" : "is",
      may_be_unshared ? ", unless the machines do not share the working directory" : "", seen);
}

}  // namespace netlap
