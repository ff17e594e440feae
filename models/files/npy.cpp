#include "models/files/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "models/files/file_kind.h"
#include "runtime/base/file.h"
#include "runtime/base/text.h"
#include "runtime/tensor/dtype_codes.h"
#include "runtime/tensor/view.h"

namespace netlap {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

const DTypeCodes<std::string_view>& codes() {
  static const DTypeCodes<std::string_view> table{"NumPy",
                                                  {{DType::Bool, "b1"},
                                                   {DType::U8, "u1"},
                                                   {DType::U16, "u2"},
                                                   {DType::U32, "u4"},
                                                   {DType::U64, "u8"},
                                                   {DType::I8, "i1"},
                                                   {DType::I16, "i2"},
                                                   {DType::I32, "i4"},
                                                   {DType::I64, "i8"},
                                                   {DType::F16, "f2"},
                                                   {DType::F32, "f4"},
                                                   {DType::F64, "f8"}}};
  return table;
}

struct Header {
  TensorType type;
  bool big_endian = false;
  bool fortran_order = false;
};

/// What follows `key` in the text of a Python dictionary.
std::string_view value_of(std::string_view dictionary, std::string_view key) {
  const size_t start =
      dictionary.find_first_not_of(": ", dictionary.find(':', dictionary.find(key)));
  if (start == std::string_view::npos) fail("its header lacks '{}'", key);
  return dictionary.substr(start);
}

Shape parse_shape(std::string_view text) {
  constexpr size_t kMostAxes = 64;
  const size_t end = text.find(')');
  if (text.front() != '(' || end == std::string_view::npos) fail("its shape is not a tuple");
  text = text.substr(1, end - 1);
  Shape shape;
  // Python 2 wrote an L after each size.
  for (size_t at = 0; (at = text.find_first_not_of(", L", at)) != std::string_view::npos;) {
    const auto [next, error] =
        std::from_chars(text.data() + at, text.data() + text.size(), shape.emplace_back());
    if (error != std::errc{} || shape.size() > kMostAxes) fail("its shape is not a list of sizes");
    at = next - text.data();
  }
  return shape;
}

Header parse_header(std::string_view dictionary) {
  const std::string_view description = value_of(dictionary, "descr");
  if (description.front() == '[') fail("it holds a structured array, not plain numbers");
  std::string_view code = description.substr(1, description.find(description.front(), 1) - 1);
  const bool big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  if (code.starts_with('O')) fail("it holds pickled Python objects, not plain numbers");
  const std::optional<DType> dtype = codes().find(code);
  if (!dtype) {
    fail("it holds \"{}\" elements; expected booleans, integers or floats", code.substr(0, 16));
  }
  return {{*dtype, parse_shape(value_of(dictionary, "shape"))},
          big_endian,
          value_of(dictionary, "fortran_order").starts_with("True")};
}

Tensor row_major_copy(const Header& header, std::string_view data) {
  const int64_t size = size_of(header.type.dtype);
  if (!header.fortran_order || data.empty()) return tensor_from_bytes(header.type, data);
  Axes order = all_axes(header.type.rank());
  std::ranges::reverse(order);
  const View source = View::dense(header.type, order);
  std::string sorted;
  sorted.reserve(data.size());
  Shape index(order.size());
  do {
    sorted += data.substr(source.distance(index) * size, size);
  } while (advance(index, source.shape));
  return tensor_from_bytes(header.type, sorted);
}

Tensor parse_content(std::string_view bytes) {
  if (bytes.starts_with("PK")) fail("it is a zip archive; name it .npz");
  if (!bytes.starts_with(kMagic) || bytes.size() < 12) fail("it is not a NumPy file");
  const size_t length_bytes = bytes[kMagic.size()] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, bytes.data() + 8, length_bytes);
  bytes.remove_prefix(8 + length_bytes);
  if (length > bytes.size()) fail("it is cut short in its header");
  const Header header = parse_header(bytes.substr(0, length));
  bytes.remove_prefix(length);
  if (header.type.bytes() != std::ssize(bytes)) {
    fail("{} takes {} bytes, but the file holds {}", to_string(header.type), header.type.bytes(),
         bytes.size());
  }
  Tensor tensor = row_major_copy(header, bytes);
  if (header.big_endian) {
    const int64_t size = size_of(tensor.dtype());
    for (size_t at = 0; at < bytes.size(); at += size) {
      std::reverse(tensor.data() + at, tensor.data() + at + size);
    }
  }
  return tensor;
}

}  // namespace

Tensor parse_npy(std::string_view bytes, const std::string& name) {
  reject_placeholder(bytes, name);
  return reading(name, [&] { return parse_content(bytes); });
}

Tensor read_npy(const std::filesystem::path& path) {
  return parse_npy(read_file(path), path.string());
}

DType numpy_type(DType dtype) { return dtype == DType::F16 ? dtype : widened(dtype); }

std::string serialize_npy(const Tensor& tensor) {
  if (const DType dtype = numpy_type(tensor.dtype()); dtype != tensor.dtype()) {
    return serialize_npy(tensor.cast(dtype));
  }
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  size_of(tensor.dtype()) == 1 ? '|' : '<', codes().code_of(tensor.dtype()),
                  join(tensor.shape(), ", "), tensor.rank() == 1 ? "," : "");
  // The data starts on a multiple of 64, after ten bytes, the header and its newline.
  header.resize(round_up(std::ssize(header) + 11, 64) - 11, ' ');
  header += '\n';
  std::string bytes(kMagic);
  bytes += {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  bytes += header;
  bytes += bytes_of(tensor);
  return bytes;
}

}  // namespace netlap
