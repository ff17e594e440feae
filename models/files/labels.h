#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace netlap {

/// The names of classes, by index.
using Labels = std::map<int64_t, std::string>;

/// One name a line, each perhaps with its index before or after it, and with other columns; or
/// JSON: a list of names, an object from index to name, or a configuration with such an object as
/// "id2label".
Labels parse_labels(std::string_view text, const std::string& name);
Labels read_labels(const std::filesystem::path& path);

/// The 1000 classes of ImageNet; empty if set-up did not fetch them for this build.
Labels imagenet_labels();

}  // namespace netlap
