#include "models/files/safetensors.h"

#include <algorithm>
#include <cstring>

#include "models/files/file_kind.h"
#include "models/files/json.h"
#include "models/files/stored_array.h"
#include "runtime/base/file_writer.h"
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
                                                   {DType::F64, "F64"},
                                                   {DType::F8E4M3, "F8_E4M3"},
                                                   {DType::F8E5M2, "F8_E5M2"}}};
  return table;
}

TensorType type_of(const std::string& name, const Json& entry) {
  const std::optional<DType> dtype = codes().find(entry["dtype"].text());
  if (!dtype) fail("\"{}\" has the unsupported type {}", name, entry["dtype"].text());
  return {*dtype, entry["shape"].integers()};
}

/// Where the tensor starts among the `size` bytes that follow the header.
int64_t offset_of(const std::string& name, const Json& entry, const TensorType& type,
                  int64_t size) {
  const std::vector<int64_t> range = entry["data_offsets"].integers();
  if (range.size() != 2 || range[0] < 0 || range[0] > range[1] || range[1] > size) {
    fail("\"{}\" lies at bytes {}, but there are {}; is the file cut short?", name,
         to_string(range), size);
  }
  if (type.bytes() != range[1] - range[0]) {
    fail("\"{}\" is {}, which takes {} bytes, but it has {}", name, to_string(type), type.bytes(),
         range[1] - range[0]);
  }
  return range[0];
}

struct Index {
  StoredArrays arrays;
  std::map<std::string, std::string> metadata;
};

Index index_content(const ByteSource& bytes, const std::string& file) {
  constexpr int64_t kLongestHeader = 100'000'000;  // the format's own limit
  const int64_t size = bytes.size();
  const std::string start = bytes.text(0, 64);
  reject_placeholder(start, file);
  return reading(file, [&] {
    if (size < 10 || start[8] != '{') fail("it is not a safetensors file");
    int64_t length = 0;
    std::memcpy(&length, start.data(), sizeof length);
    if (length < 0 || length > std::min(size - 8, kLongestHeader)) {
      fail("it is cut short in its header");
    }
    const Json header = Json::parse(bytes.text(8, length), "its header");
    const int64_t data = 8 + length;

    Index content;
    int64_t unclaimed = size - data;  // tensors that overlap could add up to any size
    for (const auto& [name, entry] : header.members()) {
      if (name == kMetadata) {
        if (entry.is_null()) continue;
        for (const auto& [key, value] : entry.members()) content.metadata[key] = value.text();
        continue;
      }
      const TensorType type = type_of(name, entry);
      const int64_t offset = data + offset_of(name, entry, type, size - data);
      unclaimed -= type.bytes();
      if (unclaimed < 0) fail("\"{}\" overlaps another tensor", name);
      const StoredArray array{type, bytes.part(offset, type.bytes())};
      if (!content.arrays.emplace(name, array).second) fail("it holds \"{}\" twice", name);
    }
    return content;
  });
}

Safetensors fetched(const Index& content) { return {read_whole(content.arrays), content.metadata}; }

}  // namespace

Safetensors parse_safetensors(std::string_view bytes, const std::string& name) {
  return fetched(index_content(ByteSource::viewing(bytes), name));
}

Safetensors read_safetensors(const std::filesystem::path& path) {
  return fetched(index_content(ByteSource::open(path), path.string()));
}

StoredArrays index_safetensors(const std::filesystem::path& path) {
  return index_content(ByteSource::open(path), path.string()).arrays;
}

LazySafetensors open_safetensors(const std::filesystem::path& path) {
  const Index index = index_content(ByteSource::open(path), path.string());
  LazySafetensors content{.metadata = index.metadata};
  for (const auto& [name, array] : index.arrays) {
    content.tensors[name] = {array.type, [stored = array] { return stored.whole(); }};
  }
  return content;
}

void write_safetensors(const std::filesystem::path& path, const LazySafetensors& content) {
  if (content.tensors.contains(kMetadata)) {
    fail("cannot write {}: safetensors reserves the name {}", path.string(), kMetadata);
  }
  // The widest types go first, so that every tensor is aligned for readers that map the file.
  std::vector<const LazyTensors::value_type*> entries;
  for (const int64_t width : {8, 4, 2, 1}) {
    for (const auto& entry : content.tensors) {
      if (size_of(entry.second.type.dtype) == width) entries.push_back(&entry);
    }
  }
  Json header = Json::object();
  if (!content.metadata.empty()) header.add(kMetadata, Json::of(content.metadata));
  int64_t end = 0;
  for (const auto* entry : entries) {
    const TensorType& type = entry->second.type;
    header.add(entry->first, Json::object({{"dtype", codes().code_of(type.dtype)},
                                           {"shape", type.shape},
                                           {"data_offsets", Shape{end, end + type.bytes()}}}));
    end += type.bytes();
  }
  std::string text = header.dump(false);
  const int64_t length = round_up(std::ssize(text), 8);
  text.resize(length, ' ');
  FileWriter file(path);
  file.write({reinterpret_cast<const char*>(&length), sizeof length});
  file.write(text);
  for (const auto* entry : entries) file.write(bytes_of(entry->second.fetch()));
  file.commit();
}

}  // namespace netlap
