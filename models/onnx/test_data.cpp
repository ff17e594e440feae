#include "models/onnx/test_data.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "models/onnx/tensor_proto.h"
#include "runtime/base/text.h"

namespace netlap::onnx {
namespace {

namespace fs = std::filesystem;

std::vector<StoredTensor> read_numbered(const fs::path& set, std::string_view kind) {
  std::vector<StoredTensor> tensors;
  while (true) {
    const fs::path path = set / fmt::format("{}_{}.pb", kind, tensors.size());
    if (std::error_code error; !fs::exists(path, error)) return tensors;
    tensors.push_back(read_tensor_proto(path));
  }
}

std::string element_text(const Tensor& tensor, int64_t index) {
  return dispatch(tensor.dtype(), [&]<class T>(T) {
    return fmt::format("{}", static_cast<Widened<T>>(tensor.values<T>()[index]));
  });
}

double usual_tolerance(DType dtype) {
  if (dtype == DType::BF16) return 0x1p-6;
  return dtype == DType::F16 ? 0x1p-9 : 1e-3;
}

Shape coordinates_of(int64_t index, Shape shape) {
  for (auto size = shape.rbegin(); size != shape.rend(); ++size) {
    index /= std::exchange(*size, index % *size);
  }
  return shape;
}

}  // namespace

std::vector<fs::path> test_data_sets(const fs::path& folder) {
  std::vector<fs::path> sets;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const bool named = entry.path().filename().string().starts_with("test_data_set_");
    if (named && entry.is_directory(error)) sets.push_back(entry.path());
  }
  if (sets.empty()) fail("{} has no folder test_data_set_N", folder.string());
  std::ranges::sort(sets, {},
                    [](const fs::path& set) { return std::pair(set.native().size(), set); });
  return sets;
}

TestData read_test_data(const Network& network, const fs::path& set) {
  TestData data;
  size_t bound = 0;
  for (const auto& [name, value] : read_numbered(set, "input")) {
    const std::vector<Signature>& optional = network.optional_inputs();
    if (std::ranges::find(optional, name, &Signature::name) != optional.end()) {
      data.inputs[name] = value;
    } else if (bound < network.inputs().size()) {
      data.inputs[network.inputs()[bound++].name] = value;
    } else {
      fail("{} has more inputs than the model's {}", set.string(), bound);
    }
  }
  for (const StoredTensor& output : read_numbered(set, "output"))
    data.outputs.push_back(output.value);
  if (data.outputs.size() != network.outputs().size()) {
    fail("{} has {} outputs, but the model has {}", set.string(), data.outputs.size(),
         network.outputs().size());
  }
  return data;
}

void write_test_case(const fs::path& folder, const Network& network, const TestData& data) {
  const fs::path set = folder / "test_data_set_0";
  std::error_code error;
  fs::create_directories(set, error);
  if (error) fail("cannot create {}: {}", set.string(), error.message());
  network.save(folder / "model.onnx");
  for (size_t i = 0; i < network.inputs().size(); ++i) {
    const std::string& name = network.inputs()[i].name;
    write_tensor_proto(set / fmt::format("input_{}.pb", i), {name, data.inputs.at(name)});
  }
  for (size_t i = 0; i < data.outputs.size(); ++i) {
    write_tensor_proto(set / fmt::format("output_{}.pb", i),
                       {network.outputs()[i].name, data.outputs[i]});
  }
}

Agreement compare(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance) {
  if (actual.type() != expected.type()) {
    return {0, fmt::format("it is {}, but should be {}", to_string(actual.type()),
                           to_string(expected.type()))};
  }
  const std::vector<double> found = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  const int64_t size = size_of(actual.dtype());
  const double relative = tolerance.relative.value_or(usual_tolerance(actual.dtype()));
  Agreement agreement;
  int64_t wrong = 0;
  int64_t worst = 0;
  double worst_error = -1;
  for (int64_t i = 0; i < std::ssize(found); ++i) {
    // By their bits, since doubles cannot tell large integers apart.
    if (std::memcmp(actual.data() + i * size, expected.data() + i * size, size) == 0) continue;
    if (std::isnan(found[i]) && std::isnan(wanted[i])) continue;
    const double difference = std::abs(found[i] - wanted[i]);
    const double error = std::isfinite(difference) ? difference : HUGE_VAL;
    agreement.largest_error = std::max(agreement.largest_error, error);
    const double allowed = tolerance.absolute + relative * std::abs(wanted[i]);
    if (is_float(actual.dtype()) && std::isfinite(error) && error <= allowed) continue;
    ++wrong;
    if (error > worst_error) worst = i;
    worst_error = std::max(worst_error, error);
  }
  if (wrong > 0) {
    agreement.fault =
        fmt::format("{} of {} elements differ; at {} it is {}, but should be {}", wrong,
                    found.size(), to_string(coordinates_of(worst, actual.shape())),
                    element_text(actual, worst), element_text(expected, worst));
  }
  return agreement;
}

}  // namespace netlap::onnx
