#pragma once

#include <cstdint>

// A model is a file from the internet. These bounds lie well above what real ones need, and make
// a damaged one end quickly. docs/operators.md lists them.
namespace netlap::onnx {

constexpr int64_t kMostAxes = 32;
/// Nodes imported, counting each trip of a loop and each call of a function.
constexpr int64_t kMostOperations = 1'000'000;
constexpr int64_t kMostTrips = 20'000;
/// Of subgraphs and function calls within each other.
constexpr int kMostDepth = 64;
/// Elements of a table that the importer computes or reads: a Range, a shape, a Fourier basis.
constexpr int64_t kMostTableElements = int64_t{1} << 27;

}  // namespace netlap::onnx
