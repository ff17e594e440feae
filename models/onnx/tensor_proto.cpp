#include "models/onnx/tensor_proto.h"

#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <fstream>

#include "models/onnx/limits.h"
#include "models/onnx/protos.h"
#include "runtime/base/file.h"
#include "runtime/base/planned_outputs.h"
#include "runtime/base/text.h"
#include "runtime/tensor/dtype_codes.h"

namespace netlap::onnx {
namespace {

namespace fs = std::filesystem;
using Proto = pb::TensorProto;

static_assert(std::endian::native == std::endian::little, "ONNX stores raw data little-endian");

const DTypeCodes<int64_t>& codes() {
  static const DTypeCodes<int64_t> table{"ONNX",
                                         {{DType::Bool, Proto::BOOL},
                                          {DType::U8, Proto::UINT8},
                                          {DType::U16, Proto::UINT16},
                                          {DType::U32, Proto::UINT32},
                                          {DType::U64, Proto::UINT64},
                                          {DType::I8, Proto::INT8},
                                          {DType::I16, Proto::INT16},
                                          {DType::I32, Proto::INT32},
                                          {DType::I64, Proto::INT64},
                                          {DType::F16, Proto::FLOAT16},
                                          {DType::BF16, Proto::BFLOAT16},
                                          {DType::F32, Proto::FLOAT},
                                          {DType::F64, Proto::DOUBLE},
                                          {DType::F8E4M3, Proto::FLOAT8E4M3FN},
                                          {DType::F8E5M2, Proto::FLOAT8E5M2},
                                          {DType::F8E4M3Fnuz, Proto::FLOAT8E4M3FNUZ},
                                          {DType::F8E5M2Fnuz, Proto::FLOAT8E5M2FNUZ},
                                          {DType::U4, Proto::UINT4},
                                          {DType::I4, Proto::INT4}}};
  return table;
}

template <class Dimensions>
Shape shape_from(const Dimensions& dimensions) {
  if (dimensions.size() > kMostAxes) {
    fail("it has {} axes, but the limit is {}", dimensions.size(), kMostAxes);
  }
  return {dimensions.begin(), dimensions.end()};
}

void expect_bytes(const TensorType& type, int64_t found) {
  if (found == type.bytes()) return;
  fail("{} needs {} bytes of data, but has {}", to_string(type), type.bytes(), found);
}

struct Extent {
  std::string location;
  int64_t offset = 0;
  std::optional<int64_t> length;
};

Extent extent_of(const Proto& proto) {
  const auto number = [](const pb::StringStringEntryProto& entry) {
    const char* end = entry.value().data() + entry.value().size();
    int64_t value = -1;
    if (std::from_chars(entry.value().data(), end, value).ptr != end || value < 0) {
      fail("the {} of its external data must be a count of bytes, but is \"{}\"", entry.key(),
           entry.value());
    }
    return value;
  };
  Extent extent;
  for (const pb::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") extent.location = entry.value();
    if (entry.key() == "offset") extent.offset = number(entry);
    if (entry.key() == "length") extent.length = number(entry);
  }
  return extent;
}

bool lies_in(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first ==
         folder.end();
}

/// Follows links, so that none can lead out of the folder. A download cache links both the model
/// and its data into one other folder, so the folder that the model really lies in counts too.
fs::path confine(const std::string& location, const fs::path& file) {
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(file).parent_path(), error);
  const auto refuse = [&] {
    fail("its external data \"{}\" lies outside the model's folder", location);
  };
  if (error || !lies_in((folder / location).lexically_normal(), folder)) refuse();
  fs::path path = fs::canonical(folder / location, error);
  if (error) fail("cannot read its external data \"{}\": {}", location, error.message());
  if (!lies_in(path, folder) && path.parent_path() != fs::canonical(file, error).parent_path())
    refuse();
  if (!fs::is_regular_file(path)) fail("its external data \"{}\" is not a file", location);
  return path;
}

Tensor read_external(const Proto& proto, const TensorType& type, Home& home) {
  const Extent extent = extent_of(proto);
  if (!home.file) fail("its data is in \"{}\", but there is no folder to look in", extent.location);
  if (extent.length) expect_bytes(type, *extent.length);
  const fs::path path = confine(extent.location, *home.file);
  PlannedOutputs::expect_spared(path);
  const auto size = static_cast<int64_t>(fs::file_size(path));
  if (type.bytes() > size - extent.offset) {
    fail("{} needs {} bytes from offset {} of \"{}\", which has only {}", to_string(type),
         type.bytes(), extent.offset, extent.location, size);
  }
  home.bytes_read[path] += type.bytes();
  if (home.bytes_read[path] / kMostReads > size) {
    fail("the tensors overlap so much that they take more than {} times the size of \"{}\"",
         kMostReads, extent.location);
  }
  Tensor tensor(type);
  std::ifstream file(path, std::ios::binary);
  if (!file.seekg(extent.offset).read(reinterpret_cast<char*>(tensor.data()), tensor.bytes())) {
    fail("cannot read its external data \"{}\": {}", extent.location, std::strerror(errno));
  }
  return tensor;
}

/// A narrow type lies in the low bytes of a wider field.
template <class Field>
Tensor read_field(const Field& field, const TensorType& type) {
  if (field.size() != type.count()) {
    fail("{} needs {} values, but has {}", to_string(type), type.count(), field.size());
  }
  Tensor tensor(type);
  const int64_t size = size_of(type.dtype);
  for (int i = 0; i < field.size(); ++i) std::memcpy(tensor.data() + i * size, &field[i], size);
  return tensor;
}

Tensor read_elements(const Proto& proto, const TensorType& type, Home& home) {
  if (proto.data_location() == Proto::EXTERNAL) return read_external(proto, type, home);
  if (!proto.raw_data().empty()) {
    expect_bytes(type, std::ssize(proto.raw_data()));
    Tensor tensor(type);
    std::memcpy(tensor.data(), proto.raw_data().data(), tensor.bytes());
    return tensor;
  }
  switch (type.dtype) {
    case DType::F32: return read_field(proto.float_data(), type);
    case DType::F64: return read_field(proto.double_data(), type);
    case DType::I64: return read_field(proto.int64_data(), type);
    case DType::U32:
    case DType::U64: return read_field(proto.uint64_data(), type);
    default: return read_field(proto.int32_data(), type);
  }
}

Tensor unpacked(const Tensor& pairs, const TensorType& type) {
  const std::span<const uint8_t> from = pairs.values<const uint8_t>();
  const int sign = type.dtype == DType::I4 ? 8 : 0;
  Tensor tensor(type);
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    tensor.data()[i] = static_cast<std::byte>((((from[i / 2] >> (i % 2 * 4)) & 15) ^ sign) - sign);
  }
  return tensor;
}

}  // namespace

TensorType stored_type(const TensorType& type) {
  return is_4_bit(type.dtype) ? TensorType{DType::U8, {ceil_div(type.count(), 2)}} : type;
}

Tensor stored_form(const Tensor& tensor) {
  if (!is_4_bit(tensor.dtype())) return tensor;
  Tensor pairs = Tensor::full(stored_type(tensor.type()), 0);
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    pairs.data()[i / 2] |= (tensor.data()[i] & std::byte{15}) << (i % 2 * 4);
  }
  return pairs;
}

std::optional<DType> find_dtype(int64_t code) { return codes().find(code); }

DType dtype_from(int64_t code) {
  if (const std::optional<DType> dtype = find_dtype(code)) return *dtype;
  const bool named = code > 0 && code <= Proto::DataType_MAX;
  fail("the element type {} is not supported",
       named ? Proto::DataType_Name(static_cast<Proto::DataType>(code)) : std::to_string(code));
}

int32_t code_of(DType dtype) { return static_cast<int32_t>(codes().code_of(dtype)); }

DType dtype_named(const std::string& name) {
  Proto::DataType code{};
  if (!Proto::DataType_Parse(name, &code)) fail("there is no element type \"{}\"", name);
  return dtype_from(code);
}

Tensor to_tensor(const Proto& proto, Home& home) {
  const TensorType type{dtype_from(proto.data_type()), shape_from(proto.dims())};
  Tensor tensor = read_elements(proto, stored_type(type), home);
  if (is_4_bit(type.dtype)) return unpacked(tensor, type);
  if (tensor.dtype() != DType::Bool) return tensor;
  // A byte other than 0 or 1 is not a valid bool.
  return Tensor({DType::U8, tensor.shape()}, tensor.memory()).cast(DType::Bool);
}

Tensor to_tensor(const pb::SparseTensorProto& proto, Home& home) {
  const Tensor values = to_tensor(proto.values(), home);
  const Tensor indices = to_tensor(proto.indices(), home);
  const TensorType type{values.dtype(), shape_from(proto.dims())};
  home.sparse_elements += type.count();
  if (home.sparse_elements > kMostTableElements) {
    fail("with this {}, the sparse tensors have more than {} elements, which is the limit",
         to_string(type), kMostTableElements);
  }
  const Shape bounds = indices.rank() == 1 ? Shape{type.count()} : type.shape;
  if (indices.count() != values.count() * std::ssize(bounds)) {
    fail("{} values have the indices {}", values.count(), to_string(indices.type()));
  }
  Tensor dense = Tensor::full(type, 0);
  const int64_t size = size_of(type.dtype);
  const int64_t* index = indices.values<const int64_t>().data();
  for (int64_t i = 0; i < values.count(); ++i) {
    int64_t position = 0;
    for (const int64_t bound : bounds) {
      if (*index < 0 || *index >= bound) fail("index {} is outside {}", *index, to_string(type));
      position = position * bound + *index++;
    }
    std::memcpy(dense.data() + position * size, values.data() + i * size, size);
  }
  return dense;
}

void drop_data(Proto& proto) {
  // Clearing a field would keep its memory.
  Proto bare;
  bare.set_name(proto.name());
  bare.set_data_type(proto.data_type());
  *bare.mutable_dims() = proto.dims();
  *bare.mutable_metadata_props() = proto.metadata_props();
  if (proto.has_doc_string()) bare.set_doc_string(proto.doc_string());
  proto.Swap(&bare);
}

void store(const Tensor& tensor, Proto& proto) {
  drop_data(proto);
  proto.set_data_type(code_of(tensor.dtype()));
  proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
  const Tensor stored = stored_form(tensor);
  proto.set_raw_data(stored.data(), stored.bytes());
}

void write_tensor_proto(const fs::path& path, const StoredTensor& tensor) {
  Proto proto;
  proto.set_name(tensor.name);
  store(tensor.value, proto);
  if (proto.ByteSizeLong() > INT32_MAX) fail("\"{}\" is too large for a .pb file", tensor.name);
  write_file(path, proto.SerializeAsString());
}

StoredTensor read_tensor_proto(const fs::path& path) {
  Proto proto;
  const bool parsed = proto.ParseFromString(read_file(path));
  try {
    if (!parsed || !proto.has_data_type()) fail("it is not an ONNX tensor");
    Home home{path};
    return {proto.name(), to_tensor(proto, home)};
  } catch (const InputError& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace netlap::onnx
