#include "models/files/npy.h"

#include <charconv>
#include <cstring>

#include "models/files/file_kind.h"
#include "runtime/base/text.h"
#include "runtime/tensor/dtype_codes.h"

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

StoredArray parse_header(std::string_view dictionary) {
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
          {},
          big_endian,
          value_of(dictionary, "fortran_order").starts_with("True")};
}

StoredArray index_content(const ByteSource& file) {
  const std::string start = file.text(0, 12);
  if (start.starts_with("PK")) fail("it is a zip archive; name it .npz");
  if (!start.starts_with(kMagic) || start.size() < 12) fail("it is not a NumPy file");
  const int64_t length_bytes = start[kMagic.size()] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, start.data() + 8, length_bytes);
  const int64_t data = 8 + length_bytes + length;
  if (data > file.size()) fail("it is cut short in its header");
  StoredArray array = parse_header(file.text(8 + length_bytes, length));
  array.bytes = file.part(data, file.size() - data);
  if (array.type.bytes() != array.bytes.size()) {
    fail("{} takes {} bytes, but the file holds {}", to_string(array.type), array.type.bytes(),
         array.bytes.size());
  }
  return array;
}

}  // namespace

StoredArray index_npy(const ByteSource& file, const std::string& name) {
  reject_placeholder(file.text(0, 64), name);
  return reading(name, [&] { return index_content(file); });
}

Tensor parse_npy(std::string_view bytes, const std::string& name) {
  return index_npy(ByteSource::viewing(bytes), name).whole();
}

Tensor read_npy(const std::filesystem::path& path) {
  return index_npy(ByteSource::open(path), path.string()).whole();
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
