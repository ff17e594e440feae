#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace netlap {

/// Goes by the extension.
bool is_audio_file(const std::filesystem::path& path);

/// The mean of the channels at `rate` samples a second, with full scale at 1. Throws an InputError
/// if libsndfile is absent or cannot read the file, or if it is empty, cut short or longer than
/// `most_hours`.
std::vector<float> read_audio(const std::filesystem::path& path, int64_t rate,
                              int64_t most_hours = 1);

/// How many samples `read_audio` gives, without decoding the file where that can be avoided.
int64_t audio_length(const std::filesystem::path& path, int64_t rate);

}  // namespace netlap
