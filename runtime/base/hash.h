#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace netlap {

/// A 128-bit hash of the bytes, as 32 hexadecimal digits. The same on every machine.
std::string digest(const void* data, int64_t bytes);

inline std::string digest(std::string_view text) { return digest(text.data(), std::ssize(text)); }

}  // namespace netlap
