#include "ops/launch/backend.h"

namespace netlap {

std::optional<Engine> Backend::find_engine(const Call& call, const std::string& name) {
  for (Engine& engine : engines(call)) {
    if (engine.name == name) return std::move(engine);
  }
  return std::nullopt;
}

}  // namespace netlap
