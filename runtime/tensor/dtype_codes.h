#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/base/error.h"
#include "runtime/tensor/dtype.h"

namespace netlap {

/// What a file format or a library calls the element types that it has.
template <class Code>
struct DTypeCodes {
  std::string_view owner;  ///< such as "cuDNN", for messages
  std::vector<std::pair<DType, Code>> rows;

  /// Throws an InputError if the owner has no such type.
  Code code_of(DType dtype) const {
    for (const auto& [known, code] : rows) {
      if (known == dtype) return code;
    }
    throw InputError(std::string(owner) + " takes no " + std::string(name_of(dtype)) + " data");
  }

  std::optional<DType> find(const Code& wanted) const {
    for (const auto& [dtype, code] : rows) {
      if (code == wanted) return dtype;
    }
    return std::nullopt;
  }
};

}  // namespace netlap
