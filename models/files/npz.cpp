#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "models/files/file_kind.h"
#include "models/files/npy.h"
#include "runtime/base/file.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr size_t kPiece = 1 << 30;  // minizip counts bytes in an int

/// A file in memory, as minizip wants it. It reads `content` or writes `written`.
struct MemoryFile {
  std::string_view content;
  std::string written;
  uint64_t position = 0;

  static MemoryFile& of(void* self) { return *static_cast<MemoryFile*>(self); }

  static uLong read(void* self, void* /*stream*/, void* to, uLong size) {
    MemoryFile& file = of(self);
    const size_t count = file.content.copy(static_cast<char*>(to), size, file.position);
    file.position += count;
    return count;
  }

  static uLong write(void* self, void* /*stream*/, const void* from, uLong size) {
    MemoryFile& file = of(self);
    file.written.replace(file.position, size, static_cast<const char*>(from), size);
    file.content = file.written;
    file.position += size;
    return size;
  }

  static long seek(void* self, void* /*stream*/, ZPOS64_T offset, int origin) {
    MemoryFile& file = of(self);
    if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += file.position;
    if (origin == ZLIB_FILEFUNC_SEEK_END) offset += file.content.size();
    if (offset > file.content.size()) return -1;
    file.position = offset;
    return 0;
  }

  zlib_filefunc64_def functions() {
    const auto succeed = [](void*, void*) { return 0; };
    return {.zopen64_file = [](void* self, const void*, int) { return self; },
            .zread_file = read,
            .zwrite_file = write,
            .ztell64_file = [](void* self, void*) -> ZPOS64_T { return of(self).position; },
            .zseek64_file = seek,
            .zclose_file = succeed,
            .zerror_file = succeed,
            .opaque = this};
  }
};

Tensor unpack_entry(unzFile archive, const unz_file_info64& info, const std::string& name) {
  constexpr uint64_t kBestDeflateRatio = 1032;
  if (info.uncompressed_size / kBestDeflateRatio > info.compressed_size ||
      unzOpenCurrentFile(archive) != UNZ_OK) {
    fail("\"{}\" is damaged, or packed by a method other than deflate", name);
  }
  const size_t size = info.uncompressed_size;
  const Memory bytes = allocate_host_memory(static_cast<int64_t>(size));
  for (size_t filled = 0; filled < size;) {
    const int got =
        unzReadCurrentFile(archive, bytes.get() + filled, std::min(size - filled, kPiece));
    if (got <= 0) fail("\"{}\" is damaged", name);
    filled += got;
  }
  if (unzCloseCurrentFile(archive) != UNZ_OK) fail("\"{}\" fails its checksum", name);
  return parse_npy({reinterpret_cast<const char*>(bytes.get()), size}, '"' + name + '"');
}

NamedTensors unpack(std::string_view bytes, const std::vector<std::string>& needed) {
  if (bytes.starts_with("\x93NUMPY")) fail("it is a single array; name it .npy");
  MemoryFile file{bytes};
  zlib_filefunc64_def functions = file.functions();
  const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen2_64("", &functions), unzClose);
  if (!archive) fail("it is not a zip archive, or it is cut short");
  NamedTensors tensors;
  uint64_t unclaimed = bytes.size();  // entries that overlap could unpack to any size
  std::string buffer(UINT16_MAX + 1, '\0');
  for (int status = unzGoToFirstFile(archive.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(archive.get())) {
    unz_file_info64 info{};
    if (status != UNZ_OK ||
        unzGetCurrentFileInfo64(archive.get(), &info, buffer.data(), buffer.size(), nullptr, 0,
                                nullptr, 0) != UNZ_OK ||
        info.compressed_size > unclaimed) {
      fail("its list of contents is empty or damaged");
    }
    unclaimed -= info.compressed_size;
    std::string name = buffer.substr(0, info.size_filename);
    if (!name.ends_with(".npy") || name.starts_with("__MACOSX/")) continue;
    name.resize(name.size() - 4);
    if (tensors.contains(name)) fail("it holds \"{}\" twice", name);
    try {
      tensors.emplace(name, unpack_entry(archive.get(), info, name));
    } catch (const InputError& error) {
      if (needed.empty() || std::ranges::find(needed, name) != needed.end()) throw;
      notice(fmt::format("leaving out an array that is not needed: {}", error.what()));
    }
  }
  if (tensors.empty()) fail("it holds no .npy files of numbers");
  return tensors;
}

bool pack_entry(zipFile archive, const std::string& name, std::string_view bytes) {
  constexpr uLong kUtf8Names = 1 << 11;
  const zip_fileinfo info{.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
  bool good = name.size() <= UINT16_MAX && name.find('\0') == std::string::npos &&
              zipOpenNewFileInZip4_64(archive, name.c_str(), &info, nullptr, 0, nullptr, 0, nullptr,
                                      0, 0, 0, 0, 0, 0, nullptr, 0, 0, kUtf8Names,
                                      bytes.size() >= UINT32_MAX ? 1 : 0) == ZIP_OK;
  for (size_t at = 0; good && at < bytes.size(); at += kPiece) {
    good = zipWriteInFileInZip(archive, &bytes[at], std::min(bytes.size() - at, kPiece)) == ZIP_OK;
  }
  return good && zipCloseFileInZip(archive) == ZIP_OK;
}

}  // namespace

NamedTensors parse_npz(std::string_view bytes, const std::string& name,
                       const std::vector<std::string>& needed) {
  reject_placeholder(bytes, name);
  return reading(name, [&] { return unpack(bytes, needed); });
}

void write_npz(const std::filesystem::path& path, const NamedTensors& tensors) {
  MemoryFile file;
  zlib_filefunc64_def functions = file.functions();
  std::unique_ptr<void, int (*)(zipFile)> archive(
      zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions),
      [](zipFile open) { return zipClose(open, nullptr); });
  for (const auto& [name, tensor] : tensors) {
    if (!pack_entry(archive.get(), name + ".npy", serialize_npy(tensor))) {
      fail("cannot write {}: a zip archive cannot hold the name \"{}\"", path.string(), name);
    }
  }
  archive.reset();
  write_file(path, file.written);
}

}  // namespace netlap
