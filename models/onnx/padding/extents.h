#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "models/onnx/padding/size.h"
#include "runtime/tensor/tensor.h"

namespace netlap::onnx {

/// The last input of a graph that reads sizes on the device: an i64 vector.
constexpr const char* kSizesInput = "netlap.sizes";
constexpr int64_t kMostDeviceSizes = 256;

/// A condition on the symbols that a graph was made under.
struct Guard {
  enum class Kind : uint8_t { Zero, NonZero, NotNegative };
  Kind kind;
  Size size;

  bool holds(const Shape& symbols) const;
};

/// Work that grows with the true sizes of some axes.
struct Work {
  Size size = 1;         ///< their product
  int64_t capacity = 1;  ///< the product of their capacities, at which the rest is counted
  double flops = 0;
  double bytes = 0;
  int64_t products = 0;
};

/// The true shapes of a graph's inputs and outputs, each of which fills the leading corner of its
/// tensor. A graph for exact shapes has no symbols.
struct Extents {
  struct Axis {
    int64_t size = 0;  ///< the capacity, if it has a symbol
    int symbol = -1;
  };
  struct Input {
    std::string name;
    DType dtype = DType::F32;
    std::vector<Axis> axes;
  };

  std::vector<Input> inputs;
  int symbols = 0;
  std::vector<Guard> guards;
  Sizes device_sizes;  ///< the leading elements of `kSizesInput`
  std::vector<Sizes> outputs;
  std::vector<Work> work;
  bool appends = false;  ///< a cache grows inside its input's capacity

  /// The values of the symbols, if the graph holds for inputs of these types.
  std::optional<Shape> match(const NamedTensors& given) const;
};

}  // namespace netlap::onnx
