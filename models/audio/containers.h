#pragma once

#include <cstdint>
#include <filesystem>

namespace netlap {

/// Throws an InputError if an audio file holds less than its container declares. libsndfile reads
/// what there is of such a file without a word. `frames` is how much it has found.
void expect_whole_container(const std::filesystem::path& path, int64_t frames);

}  // namespace netlap
