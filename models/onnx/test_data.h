#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "models/network.h"

// ONNX's layout for test data: model.onnx beside folders test_data_set_N, each of which holds
// input_N.pb and output_N.pb.
namespace netlap::onnx {

struct TestData {
  NamedTensors inputs;
  std::vector<Tensor> outputs;  ///< one for each of the network's
};

/// In the order of their numbers. Throws if there is none.
std::vector<std::filesystem::path> test_data_sets(const std::filesystem::path& folder);

/// Files bind by position to the inputs that have no initializer. One that carries the name of an
/// input that has one overrides it.
TestData read_test_data(const Network& network, const std::filesystem::path& set);

/// Writes model.onnx and test_data_set_0, and creates the folders that are missing.
void write_test_case(const std::filesystem::path& folder, const Network& network,
                     const TestData& data);

struct Tolerance {
  double absolute = 0;
  /// Without one: ONNX's own 1e-3, but two units in the last place for 16-bit floats.
  std::optional<double> relative;
};

struct Agreement {
  double largest_error = 0;
  std::optional<std::string> fault;  ///< nothing if they agree
};

/// Types and shapes must be equal, and so must integers. Floats must be within
/// `absolute + relative * |expected|`, or both NaN, or the same infinity.
Agreement compare(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance);

}  // namespace netlap::onnx
