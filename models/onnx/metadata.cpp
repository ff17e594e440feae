#include "models/onnx/metadata.h"

#include <algorithm>

#include "models/onnx/protos.h"

namespace netlap::onnx {

std::optional<std::string> find_metadata(const Document& document, const std::string& key) {
  if (!document.original) return std::nullopt;
  for (const pb::StringStringEntryProto& entry : document.original->model.metadata_props()) {
    if (entry.key() == key) return entry.value();
  }
  return std::nullopt;
}

Document with_metadata(const Document& document, const std::string& key,
                       const std::optional<std::string>& text) {
  if (find_metadata(document, key) == text) return document;
  // A model that was read stays as it was read: `to_model` would untie its initializers.
  Original original{document.original ? document.original->model : to_model(document)};
  auto& entries = *original.model.mutable_metadata_props();
  const auto has_key = [&](const pb::StringStringEntryProto& entry) { return entry.key() == key; };
  entries.erase(std::remove_if(entries.begin(), entries.end(), has_key), entries.end());
  if (text) {
    pb::StringStringEntryProto& entry = *entries.Add();
    entry.set_key(key);
    entry.set_value(*text);
  }
  Document changed = document;
  changed.original = std::make_shared<const Original>(std::move(original));
  return changed;
}

}  // namespace netlap::onnx
