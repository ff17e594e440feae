#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "models/files/file_kind.h"
#include "models/files/npy.h"
#include "runtime/base/file.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr size_t kPiece = 1 << 30;  // minizip counts bytes in an int

/// A file as minizip wants it. It reads `content` or writes `written`.
struct ZipFile {
  ByteSource content;
  std::string written;
  uint64_t position = 0;

  static ZipFile& of(void* self) { return *static_cast<ZipFile*>(self); }

  static uLong read(void* self, void* /*stream*/, void* to, uLong size) {
    ZipFile& file = of(self);
    const auto start = static_cast<int64_t>(file.position);
    const int64_t count = std::min(static_cast<int64_t>(size), file.content.size() - start);
    try {
      file.content.read(start, to, count);
    } catch (const InputError&) {
      return 0;
    }
    file.position += count;
    return count;
  }

  static uLong write(void* self, void* /*stream*/, const void* from, uLong size) {
    ZipFile& file = of(self);
    file.written.replace(file.position, size, static_cast<const char*>(from), size);
    file.content = ByteSource::viewing(file.written);
    file.position += size;
    return size;
  }

  static long seek(void* self, void* /*stream*/, ZPOS64_T offset, int origin) {
    ZipFile& file = of(self);
    if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += file.position;
    if (origin == ZLIB_FILEFUNC_SEEK_END) offset += file.content.size();
    if (std::cmp_greater(offset, file.content.size())) return -1;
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

/// An entry that is not compressed stays where it is.
ByteSource unpack_entry(unzFile archive, const ByteSource& zip, const unz_file_info64& info,
                        const std::string& name, int64_t largest_held) {
  constexpr uint64_t kBestDeflateRatio = 1032;
  if (info.uncompressed_size / kBestDeflateRatio > info.compressed_size ||
      unzOpenCurrentFile(archive) != UNZ_OK) {
    fail("\"{}\" is damaged, or packed by a method other than deflate", name);
  }
  const auto size = static_cast<int64_t>(info.uncompressed_size);
  const auto start = static_cast<int64_t>(unzGetCurrentFileZStreamPos64(archive));
  std::optional<Spool> unpacked;
  if (info.compression_method != 0) unpacked.emplace(size > largest_held);
  std::string piece(std::min<int64_t>(size, 1 << 20), '\0');
  for (int64_t filled = 0; filled < size;) {
    const int got = unzReadCurrentFile(archive, piece.data(), piece.size());
    if (got <= 0) fail("\"{}\" is damaged", name);
    if (unpacked) unpacked->append(std::string_view(piece).substr(0, got));
    filled += got;
  }
  if (unzCloseCurrentFile(archive) != UNZ_OK) fail("\"{}\" fails its checksum", name);
  return unpacked ? std::move(*unpacked).finish() : zip.part(start, size);
}

StoredArrays unpack(const ByteSource& zip, const std::vector<std::string>& needed,
                    int64_t largest_held) {
  if (zip.text(0, 6) == "\x93NUMPY") fail("it is a single array; name it .npy");
  ZipFile file{zip};
  zlib_filefunc64_def functions = file.functions();
  const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen2_64("", &functions), unzClose);
  if (!archive) fail("it is not a zip archive, or it is cut short");
  StoredArrays tensors;
  uint64_t unclaimed = zip.size();  // entries that overlap could unpack to any size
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
      const ByteSource entry = unpack_entry(archive.get(), zip, info, name, largest_held);
      tensors.emplace(name, index_npy(entry, '"' + name + '"'));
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
  return read_whole(index_npz(ByteSource::viewing(bytes), name, needed));
}

StoredArrays index_npz(const ByteSource& file, const std::string& name,
                       const std::vector<std::string>& needed, int64_t largest_held) {
  reject_placeholder(file.text(0, 64), name);
  return reading(name, [&] { return unpack(file, needed, largest_held); });
}

void write_npz(const std::filesystem::path& path, const NamedTensors& tensors) {
  ZipFile file;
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
