#pragma once

#include "models/onnx/document.h"

namespace netlap::onnx {

/// For reading a node outside the importer. `fallback` also stands for a value of another type.
template <class T>
T attribute_or(const Operation& node, std::string_view name, const T& fallback) {
  const auto found = node.attributes.find(name);
  const T* value = found == node.attributes.end() ? nullptr : std::get_if<T>(&found->second);
  return value != nullptr ? *value : fallback;
}

}  // namespace netlap::onnx
