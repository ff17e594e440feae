#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "models/onnx/document.h"
#include "runtime/tensor/lazy_tensor.h"

// What needs ONNX's own library. Each function throws an InputError that names the cause.
namespace netlap::onnx {

Document read_document(const std::filesystem::path& path);
/// Such a model cannot have external data.
Document parse_document(std::string_view bytes, std::string name);

/// Writes the original, if there is one, with the document's initializers. Weights that would take
/// the file past `most_bytes`, by default protobuf's 2 GiB, go into a second file beside it.
void write_document(const Document& document, const std::filesystem::path& path,
                    int64_t most_bytes = INT32_MAX);
/// The same, with these values for some of the initializers. Holds one of them at a time.
void write_document(const Document& document, LazyTensors initializers,
                    const std::filesystem::path& path, int64_t most_bytes = INT32_MAX);

// The first call of any of these loads all of ONNX's schemas.

/// The operators of the default domain, each with the first opset that has it.
std::map<std::string, int> standard_operators();
/// Whether the standard defines the operator in terms of others.
bool has_standard_function(const std::string& op, int opset);
/// That definition, for inputs of these types.
Function standard_function(const Operation& operation, int opset,
                           const std::vector<std::optional<TensorType>>& inputs);

}  // namespace netlap::onnx
