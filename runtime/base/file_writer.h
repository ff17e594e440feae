#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

namespace netlap {

/// `write_file` (see file.h) for content that comes in parts. The file is replaced by `commit`, and
/// stays as it was without that call. Each member throws an InputError that names path and reason.
class FileWriter {
 public:
  explicit FileWriter(std::filesystem::path path);
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;
  ~FileWriter();

  void write(std::string_view part);
  void commit();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Whether it is a device, a pipe, or a file that the shell has opened, perhaps to append to it.
/// Those are written to in place.
bool is_special_file(const std::filesystem::path& path);

}  // namespace netlap
