#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace netlap {

/// Results that are expensive to make and safe to lose, one file a key. Entries carry a format
/// version and a checksum; one that is damaged or of another version reads as absent. Several
/// processes may share a folder, and one that cannot be written costs only time.
class DiskCache {
 public:
  /// `section` is a folder under $NETLAP_CACHE_DIR, by default ~/.cache/netlap.
  explicit DiskCache(std::string_view section);

  std::optional<std::string> load(std::string_view key) const;
  void store(std::string_view key, std::string_view value) const;

  /// The folder that holds all sections. Empty if NETLAP_CACHE_DIR is empty, which turns it off.
  static std::string root();

 private:
  std::string folder_;
};

}  // namespace netlap
