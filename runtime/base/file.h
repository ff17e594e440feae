#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace netlap {

/// Throws an InputError that names the path and the system's reason.
std::string read_file(const std::filesystem::path& path);

/// Replaces the file in one step: whatever happens, a reader finds the old content or the new.
/// A device or pipe is written to in place. Throws an InputError that names the path and reason.
void write_file(const std::filesystem::path& path, std::string_view content);

/// Throws now what `write_file` would throw for a missing or read-only folder after the work.
void check_writable(const std::filesystem::path& path);

}  // namespace netlap
