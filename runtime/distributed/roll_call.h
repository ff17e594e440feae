#pragma once

#include <filesystem>
#include <optional>
#include <vector>

namespace netlap {

/// Finds out which ranks a stalled run is waiting for. A collective that hangs cannot tell, so each
/// rank that waits leaves an empty file in a folder that they all see. Nothing here throws.
class RollCall {
 public:
  RollCall(std::filesystem::path folder, int rank, int size)
      : folder_(std::move(folder)), rank_(rank), size_(size) {}

  const std::filesystem::path& folder() const { return folder_; }
  /// Whether any rank has answered.
  bool is_open() const;
  /// False if the folder cannot be written.
  bool answer() const;
  /// Takes the answer back. The last rank to do so removes the folder.
  void withdraw() const;
  /// Removes the folder, and returns the ranks that did not answer; nothing if another rank has
  /// closed it first.
  std::optional<std::vector<int>> close() const;

 private:
  std::filesystem::path folder_;
  int rank_;
  int size_;
};

}  // namespace netlap
