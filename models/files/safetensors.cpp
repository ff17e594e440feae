#include "models/files/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "models/files/file_kind.h"
#include "models/files/json.h"
#include "runtime/base/file.h"
#include "runtime/base/text.h"
#include "runtime/tensor/dtype_codes.h"

namespace netlap {
namespace {

constexpr const char* kMetadata = "__metadata__";

const DTypeCodes<std::string_view>& codes() {
  static const DTypeCodes<std::string_view> table{"safetensors",
                                                  {{DType::Bool, "BOOL"},
                                                   {DType::U8, "U8"},
                                                   {DType::U16, "U16"},
                                                   {DType::U32, "U32"},
                                                   {DType::U64, "U64"},
                                                   {DType::I8, "I8"},
                                                   {DType::I16, "I16"},
                                                   {DType::I32, "I32"},
                                                   {DType::I64, "I64"},
                                                   {DType::F16, "F16"},
                                                   {DType::BF16, "BF16"},
                                                   {DType::F32, "F32"},
                                                   {DType::F64, "F64"}}};
  return table;
}

TensorType type_of(const std::string& name, const Json& entry) {
  const std::optional<DType> dtype = codes().find(entry["dtype"].text());
  if (!dtype) fail("\"{}\" has the unsupported type {}", name, entry["dtype"].text());
  return {*dtype, entry["shape"].integers()};
}

std::string_view data_of(const std::string& name, const Json& entry, std::string_view data) {
  const std::vector<int64_t> range = entry["data_offsets"].integers();
  if (range.size() != 2 || range[0] < 0 || range[0] > range[1] || range[1] > std::ssize(data)) {
    fail("\"{}\" lies at bytes {}, but there are {}; is the file cut short?", name,
         to_string(range), data.size());
  }
  return data.substr(range[0], range[1] - range[0]);
}

Safetensors parse_content(std::string_view bytes) {
  constexpr uint64_t kLongestHeader = 100'000'000;  // the format's own limit
  if (bytes.size() < 10 || bytes[8] != '{') fail("it is not a safetensors file");
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), sizeof length);
  bytes.remove_prefix(sizeof length);
  if (length > std::min(bytes.size(), kLongestHeader)) fail("it is cut short in its header");
  const Json header = Json::parse(bytes.substr(0, length), "its header");
  bytes.remove_prefix(length);

  Safetensors content;
  size_t unclaimed = bytes.size();  // tensors that overlap could add up to any size
  for (const auto& [name, entry] : header.members()) {
    if (name == kMetadata) {
      if (entry.is_null()) continue;
      for (const auto& [key, value] : entry.members()) content.metadata[key] = value.text();
      continue;
    }
    const TensorType type = type_of(name, entry);
    const std::string_view data = data_of(name, entry, bytes);
    if (type.bytes() != std::ssize(data)) {
      fail("\"{}\" is {}, which takes {} bytes, but it has {}", name, to_string(type), type.bytes(),
           data.size());
    }
    if (data.size() > unclaimed) fail("\"{}\" overlaps another tensor", name);
    unclaimed -= data.size();
    if (!content.tensors.emplace(name, tensor_from_bytes(type, data)).second) {
      fail("it holds \"{}\" twice", name);
    }
  }
  return content;
}

}  // namespace

Safetensors parse_safetensors(std::string_view bytes, const std::string& name) {
  reject_placeholder(bytes, name);
  return reading(name, [&] { return parse_content(bytes); });
}

Safetensors read_safetensors(const std::filesystem::path& path) {
  return parse_safetensors(read_file(path), path.string());
}

void write_safetensors(const std::filesystem::path& path, const Safetensors& content) {
  if (content.tensors.contains(kMetadata)) {
    fail("cannot write {}: safetensors reserves the name {}", path.string(), kMetadata);
  }
  // The widest types go first, so that every tensor is aligned for readers that map the file.
  std::vector<const NamedTensors::value_type*> entries;
  for (const int64_t width : {8, 4, 2, 1}) {
    for (const auto& entry : content.tensors) {
      if (size_of(entry.second.dtype()) == width) entries.push_back(&entry);
    }
  }
  Json header = Json::object();
  if (!content.metadata.empty()) header.add(kMetadata, Json::of(content.metadata));
  int64_t end = 0;
  for (const auto* entry : entries) {
    const Tensor& tensor = entry->second;
    header.add(entry->first, Json::object({{"dtype", codes().code_of(tensor.dtype())},
                                           {"shape", tensor.shape()},
                                           {"data_offsets", Shape{end, end + tensor.bytes()}}}));
    end += tensor.bytes();
  }
  std::string text = header.dump(false);
  const int64_t length = round_up(std::ssize(text), 8);
  text.resize(length, ' ');
  std::string bytes(reinterpret_cast<const char*>(&length), sizeof length);
  bytes.reserve(sizeof length + length + end);
  bytes += text;
  for (const auto* entry : entries) bytes += bytes_of(entry->second);
  write_file(path, bytes);
}

}  // namespace netlap
