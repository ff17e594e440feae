#include "ops/cpu/shared_weights.h"

#include <map>
#include <mutex>

namespace netlap::cpu {

Memory shared_weights(const std::string& key, const std::function<Memory()>& pack) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<std::byte>> known;
  static size_t sweep_at = 0;
  const std::scoped_lock lock(mutex);
  if (known.size() >= sweep_at) {
    std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
    sweep_at = 2 * known.size() + 64;
  }
  if (Memory earlier = known[key].lock()) return earlier;
  const Memory memory = pack();
  known[key] = memory;
  return memory;
}

}  // namespace netlap::cpu
