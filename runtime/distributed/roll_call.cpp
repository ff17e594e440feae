#include "runtime/distributed/roll_call.h"

#include <fstream>
#include <string>

namespace netlap {

namespace fs = std::filesystem;

bool RollCall::is_open() const {
  std::error_code ignored;
  return fs::exists(folder_, ignored);
}

bool RollCall::answer() const {
  std::error_code ignored;
  fs::create_directory(folder_, ignored);
  return std::ofstream(folder_ / std::to_string(rank_)).good();
}

void RollCall::withdraw() const {
  std::error_code ignored;
  fs::remove(folder_ / std::to_string(rank_), ignored);
  fs::remove(folder_, ignored);
}

std::optional<std::vector<int>> RollCall::close() const {
  const fs::path closed = folder_.string() + "-closed-by-" + std::to_string(rank_);
  std::error_code error;
  fs::rename(folder_, closed, error);
  if (error) return std::nullopt;
  std::vector<int> absent;
  for (int rank = 0; rank < size_; ++rank) {
    if (!fs::exists(closed / std::to_string(rank), error)) absent.push_back(rank);
  }
  fs::remove_all(closed, error);
  return absent;
}

}  // namespace netlap
