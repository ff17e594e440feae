#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "runtime/base/error.h"

namespace netlap {

/// Throws an InputError with a formatted message.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

/// Throws a DeviceError, or a `Kind` of it, with a formatted message.
template <class Kind = DeviceError, class... Args>
[[noreturn]] void fail_device(fmt::format_string<Args...> message, Args&&... args) {
  throw Kind(fmt::format(message, std::forward<Args>(args)...));
}

/// The texts of `items`, each made by `show`, with `separator` between them.
template <class Range, class Show>
std::string join(const Range& items, std::string_view separator, Show show) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!std::exchange(first, false)) text += separator;
    text += show(item);
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) { return fmt::format("{}", item); });
}

/// "1.50 GiB", "12.0 KiB", "3 B".
std::string format_bytes(int64_t bytes);

/// "1.20 s", "5.21 ms", "37.5 us".
std::string format_seconds(double seconds);

}  // namespace netlap
