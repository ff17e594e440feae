#include "runtime/base/disk_cache.h"

#include <atomic>
#include <cstdlib>

#include "runtime/base/file.h"
#include "runtime/base/hash.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

std::string header(std::string_view key, std::string_view value) {
  return fmt::format("netlap-cache 1 {} {}\n", digest(key), digest(value));
}

}  // namespace

std::string DiskCache::root() {
  if (const char* chosen = std::getenv("NETLAP_CACHE_DIR")) return chosen;
  const char* caches = std::getenv("XDG_CACHE_HOME");
  if (caches != nullptr && *caches != '\0') return fmt::format("{}/netlap", caches);
  const char* home = std::getenv("HOME");
  return home != nullptr ? fmt::format("{}/.cache/netlap", home) : "";
}

DiskCache::DiskCache(std::string_view section) : folder_(root()) {
  if (!folder_.empty()) folder_ += fmt::format("/{}", section);
}

std::optional<std::string> DiskCache::load(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  try {
    const std::string content = read_file(folder_ + "/" + digest(key));
    std::string value = content.substr(content.find('\n') + 1);
    if (content.starts_with(header(key, value))) return value;
    return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void DiskCache::store(std::string_view key, std::string_view value) const {
  if (folder_.empty()) return;
  try {
    std::error_code ignored;  // write_file reports what follows from it
    std::filesystem::create_directories(folder_, ignored);
    write_file(folder_ + "/" + digest(key), header(key, value).append(value));
  } catch (const InputError& error) {
    static std::atomic_flag told;
    if (!told.test_and_set()) notice(fmt::format("nothing is cached: {}", error.what()));
  }
}

}  // namespace netlap
