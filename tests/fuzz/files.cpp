// A libFuzzer target: each file reader either takes the bytes or throws one of our errors. See
// files.sh.
#include "models/files/image.h"
#include "models/files/labels.h"
#include "models/files/npy.h"
#include "models/files/safetensors.h"
#include "runtime/error.h"
#include "tools/profile_view.h"
#include "tools/trace.h"

namespace netlap {
namespace {

template <class Read>
void attempt(Read read) {
  try {
    read();
  } catch (const Error&) {
    return;
  }
}

void read_as_each(std::string_view bytes) {
  attempt([&] { serialize_npy(parse_npy(bytes, "fuzzed")); });
  attempt([&] { parse_npz(bytes, "fuzzed"); });
  attempt([&] { parse_safetensors(bytes, "fuzzed"); });
  attempt([&] { parse_labels(bytes, "fuzzed"); });
  attempt([&] {
    const Tensor image = decode_image(bytes, "fuzzed");
    const ImageFormat format{3, 5, 7};
    sample_image(image, central_box(image, format), format);
  });
  attempt([&] {
    const ProfileRecord record = record_from_json(Json::parse(bytes, "fuzzed"));
    render_profile(record, true);
    chrome_trace(record).dump();
    to_json(record).dump();
  });
}

}  // namespace
}  // namespace netlap

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  netlap::read_as_each({bytes, size});
  return 0;
}
