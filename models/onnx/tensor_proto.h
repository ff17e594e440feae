#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "runtime/tensor/tensor.h"

namespace netlap::onnx {

struct StoredTensor {
  std::string name;  ///< may be empty
  Tensor value;
};

/// Reads a .pb file that holds one TensorProto. Throws an InputError that names the file.
StoredTensor read_tensor_proto(const std::filesystem::path& path);
void write_tensor_proto(const std::filesystem::path& path, const StoredTensor& tensor);

/// The type that a TensorProto.DataType stands for. Nothing if there is no such type here.
std::optional<DType> find_dtype(int64_t code);
/// The same, but throws an InputError that names the type.
DType dtype_from(int64_t code);
/// The same for its name, such as "FLOAT".
DType dtype_named(const std::string& name);
int32_t code_of(DType dtype);

/// A tensor's raw data in a file, where 4-bit integers lie two to a byte, the first in the low
/// half.
TensorType stored_type(const TensorType& type);
Tensor stored_form(const Tensor& tensor);

}  // namespace netlap::onnx
