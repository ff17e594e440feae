#include "runtime/distributed/process_group.h"

#include <algorithm>
#include <random>
#include <sstream>
#include <utility>

#include "runtime/base/text.h"
#include "runtime/distributed/watchdog.h"

namespace netlap {
namespace {

constexpr int64_t kMostValues = 8;
constexpr int64_t kRowBytes = (kMostValues + 1) * sizeof(double);
constexpr int64_t kStagingBytes = 4 << 20;
/// Processes start at different times, and load large libraries first.
constexpr double kLeastStartSeconds = 120;

constexpr double kNoFailure = 0;
constexpr double kInputFailure = 1;
constexpr double kDeviceFailure = 2;

}  // namespace

ProcessGroup::ProcessGroup() = default;
ProcessGroup::~ProcessGroup() = default;

ProcessGroup::ProcessGroup(RankPlace place, Device& device, const Connect& connect,
                           GroupOptions options)
    : place_(std::move(place)), options_(std::move(options)), device_(&device) {
  if (size() == 1) {
    communicator_ = connect();
    return;
  }
  staging_ = device.allocate(std::max(kStagingBytes, 2 * kRowBytes * size()));
  watchdog_ = std::make_unique<Watchdog>(place_, options_.give_up);
  const double timeout = options_.timeout_seconds;
  options_.timeout_seconds = std::max(timeout, kLeastStartSeconds);
  watchdog_->watch(options_.timeout_seconds, [&] { communicator_ = connect(); });
  std::random_device random;
  watchdog_->connect(communicator_.get(), broadcast(fmt::format("{:x}{:x}", random(), random())));
  options_.timeout_seconds = timeout;
}

ProcessGroup::Table ProcessGroup::exchange(std::vector<double> values, double failure,
                                           double extra_seconds) {
  if (std::ssize(values) > kMostValues) throw Error("too many values for one exchange");
  values.resize(kMostValues);
  values.push_back(failure);
  if (size() == 1) return {values};
  // Each rank fills its own row, so the sum holds them all.
  std::vector<double> cells(size() * values.size());
  std::ranges::copy(values, &cells[rank() * values.size()]);
  watchdog_->watch(options_.timeout_seconds + extra_seconds, [&] {
    const int64_t bytes = kRowBytes * size();
    device_->copy(staging_.get(), cells.data(), bytes);
    communicator_->all_reduce(staging_.get(), staging_.get() + bytes, std::ssize(cells),
                              DType::F64);
    device_->copy(cells.data(), staging_.get() + bytes, bytes);
    device_->synchronize();
  });
  Table table;
  for (auto row = cells.begin(); row != cells.end(); row += std::ssize(values)) {
    table.emplace_back(row, row + std::ssize(values));
  }
  return table;
}

ProcessGroup::Table ProcessGroup::exchange(std::vector<double> values, double extra_seconds) {
  Table table = exchange(std::move(values), kNoFailure, extra_seconds);
  if (learn_failure(table, "")) throw OtherRankFailed("another rank has failed");
  return table;
}

bool ProcessGroup::learn_failure(const Table& table, std::string own_message) {
  const auto failed =
      std::ranges::find_if(table, [](const auto& row) { return row.back() != kNoFailure; });
  if (failed == table.end()) return false;
  const auto root = static_cast<int>(failed - table.begin());
  std::string message = transfer(std::move(own_message), root);
  if (root > 0) message = fmt::format("rank {}: {}", root, message);
  failure_ = failed->back() == kDeviceFailure ? std::make_exception_ptr(DeviceError(message))
                                              : std::make_exception_ptr(InputError(message));
  return true;
}

void ProcessGroup::transfer(void* host, int64_t bytes, int root) {
  for (int64_t done = 0; size() > 1 && done < bytes; done += kStagingBytes) {
    std::byte* part = static_cast<std::byte*>(host) + done;
    const int64_t length = std::min(kStagingBytes, bytes - done);
    watchdog_->watch(options_.timeout_seconds, [&] {
      if (rank() == root) device_->copy(staging_.get(), part, length);
      communicator_->broadcast(staging_.get(), length, root);
      if (rank() != root) device_->copy(part, staging_.get(), length);
      device_->synchronize();
    });
  }
}

std::string ProcessGroup::transfer(std::string text, int root) {
  size_t length = text.size();
  transfer(&length, sizeof length, root);
  text.resize(length);
  transfer(text.data(), std::ssize(text), root);
  return text;
}

void ProcessGroup::meet(double extra_seconds) { exchange({}, extra_seconds); }

std::vector<double> ProcessGroup::sum(std::vector<double> values) {
  std::vector<double> sums(values.size());
  for (const std::vector<double>& row : exchange(std::move(values))) {
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += row[i];
  }
  return sums;
}

std::vector<double> ProcessGroup::gather(double value) {
  std::vector<double> values;
  for (const std::vector<double>& row : exchange({value})) values.push_back(row[0]);
  return values;
}

std::vector<std::string> ProcessGroup::gather(const std::string& text) {
  const std::vector<double> lengths = gather(static_cast<double>(text.size()));
  std::vector<std::string> texts(size());
  for (int root = 0; root < size(); ++root) {
    if (lengths[root] > 0) texts[root] = transfer(text, root);
  }
  return texts;
}

std::string ProcessGroup::broadcast(std::string text) {
  meet();
  return transfer(std::move(text), 0);
}

void ProcessGroup::broadcast(const Tensor& tensor) {
  meet();
  transfer(tensor.data(), tensor.bytes(), 0);
}

void ProcessGroup::expect_same(const std::string& lines) {
  std::istringstream wanted(broadcast(lines));
  std::istringstream found(lines);
  while (wanted || found) {
    std::string theirs;
    std::string ours;
    std::getline(wanted, theirs);
    std::getline(found, ours);
    if (ours != theirs) fail("this rank has {}, but rank 0 has {}", ours, theirs);
  }
}

void ProcessGroup::watch(const std::function<void()>& work) {
  if (size() == 1) {
    work();
  } else {
    watchdog_->watch(options_.timeout_seconds, work);
  }
}

std::exception_ptr ProcessGroup::agree_on(const std::exception_ptr& error) {
  if (size() == 1) return error;
  const auto announce = [&](double kind, const char* message) {
    learn_failure(exchange({}, kind, 0), message);
  };
  try {
    std::rethrow_exception(error);
  } catch (const OtherRankFailed&) {
    return failure_;
  } catch (const DeviceError& own) {
    announce(kDeviceFailure, own.what());
  } catch (const std::bad_alloc&) {
    announce(kDeviceFailure, "out of host memory");
  } catch (const std::exception& own) {
    announce(kInputFailure, own.what());
  }
  return failure_;
}

void ProcessGroup::leave() {
  if (size() == 1) return;
  meet();
  watchdog_->disconnect();
  watchdog_->watch(options_.timeout_seconds, [&] { communicator_->close(); });
}

}  // namespace netlap
