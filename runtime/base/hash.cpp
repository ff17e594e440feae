#include "runtime/base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "runtime/base/text.h"

namespace netlap {

std::string digest(const void* data, int64_t bytes) {
  const XXH128_hash_t hash = XXH3_128bits(data, bytes);
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace netlap
