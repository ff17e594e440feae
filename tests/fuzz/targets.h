#pragma once

#include <string_view>

// What libFuzzer calls; run.sh starts it. A target takes the bytes or throws an InputError or a
// DeviceError. Anything else is a find.
namespace netlap::fuzz {

void onnx_model(std::string_view bytes);
void numpy(std::string_view bytes);
/// The formats that are JSON, or have it as their header. The content says which one is meant.
void json(std::string_view bytes);
void image(std::string_view bytes);
void idx(std::string_view bytes);
void labels(std::string_view bytes);
void manifest(std::string_view bytes);
/// Values from the command line, each on a line of its own as "NAME VALUE".
void options(std::string_view bytes);

}  // namespace netlap::fuzz
