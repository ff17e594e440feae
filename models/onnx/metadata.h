#pragma once

#include <optional>
#include <string>

#include "models/onnx/document.h"

// The texts that a model holds by key, in its `metadata_props`.
namespace netlap::onnx {

std::optional<std::string> find_metadata(const Document& document, const std::string& key);
/// The same model with this text under the key, or without the key.
Document with_metadata(const Document& document, const std::string& key,
                       const std::optional<std::string>& text);

}  // namespace netlap::onnx
