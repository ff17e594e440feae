#include <stdexcept>

#include "models/data/idx_dataset.h"
#include "models/data/manifest_rows.h"
#include "models/files/file_kind.h"
#include "models/files/image.h"
#include "models/files/labels.h"
#include "models/files/npy.h"
#include "tests/fuzz/targets.h"

namespace netlap::fuzz {

void numpy(std::string_view bytes) {
  if (bytes.starts_with("PK")) {
    parse_npz(bytes, "fuzzed");
    return;
  }
  const Tensor read = parse_npy(bytes, "fuzzed");
  const Tensor again = parse_npy(serialize_npy(read), "written");
  if (again.type() != read.type() || bytes_of(again) != bytes_of(read)) {
    throw std::logic_error("the array is another once it has been written and read");
  }
}

void image(std::string_view bytes) {
  const Tensor pixels = decode_image(bytes, "fuzzed");
  if (pixels.count() > 1 << 16) return;
  const ImageFormat format{bytes.size() % 2 == 0 ? 3 : 1, 5, 7};
  sample_image(pixels, central_box(pixels, format), format);
}

void idx(std::string_view bytes) { parse_idx(bytes, "fuzzed"); }

void labels(std::string_view bytes) {
  parse_labels(bytes, bytes.starts_with('[') ? "fuzzed.json" : "fuzzed");
}

void manifest(std::string_view bytes) { parse_manifest(bytes, "fuzzed"); }

}  // namespace netlap::fuzz
