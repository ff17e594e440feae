#include "models/network.h"
#include "runtime/base/text.h"

namespace netlap {

std::string to_string(const Signature& signature) {
  const auto show = [](const Dimension& dimension) {
    if (dimension.size) return std::to_string(*dimension.size);
    return dimension.name.empty() ? "?" : dimension.name;
  };
  return fmt::format("{}[{}]", name_of(signature.dtype),
                     signature.shape ? join(*signature.shape, ",", show) : "...");
}

}  // namespace netlap
