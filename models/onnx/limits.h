#pragma once

#include <cstdint>

// A model is a file from the internet. These bounds lie well above what real ones need, and make
// a damaged one end quickly. docs/operators.md lists them.
namespace netlap::onnx {

// A fuzzer gets lower bounds on work, so that a slow input shows work that none of them covers.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr int64_t kFewer = 200;
#else
constexpr int64_t kFewer = 1;
#endif

constexpr int64_t kMostAxes = 32;
/// Nodes imported, counting each trip of a loop and each call of a function.
constexpr int64_t kMostOperations = 1'000'000 / kFewer;
constexpr int64_t kMostTrips = 20'000 / kFewer;
/// Of subgraphs and function calls within each other.
constexpr int kMostDepth = 64;
/// Elements of a table that the importer computes or reads: a Range, a shape, a Fourier basis.
constexpr int64_t kMostTableElements = (int64_t{1} << 27) / kFewer;
/// A pool's window may have this many taps, or a few for each element of what it slides over.
constexpr int64_t kMostIdleTaps = (1 << 16) / kFewer;
/// How many times over a model may read a file of external data, where its tensors share bytes.
constexpr int64_t kMostReads = 64;
/// The length to which Resize may bring one axis.
constexpr int64_t kMostResized = kMostTableElements / 4;
/// All the constants that importing computes may take this many bytes, and a multiple of what the
/// model's own tensors take.
constexpr int64_t kMostComputedBytes = (int64_t{4} << 30) / kFewer;
constexpr int64_t kComputedPerStoredByte = 16;

}  // namespace netlap::onnx
