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

/// The output of a graph with measured sizes: an i64 vector of them.
constexpr const char* kMeasuredOutput = "netlap.measured";

/// What some sizes that depend on data come to in one call, by their names.
using Measurements = std::map<std::string, int64_t>;

/// A condition on the symbols that a graph was made under.
struct Guard {
  enum class Kind : uint8_t { Zero, NonZero, NotNegative };
  Kind kind;
  Size size;
  size_t needs = 0;  ///< the values of this many symbols, from the first on

  bool holds(const Shape& symbols) const;
};

/// Work that grows with the true sizes of some axes.
struct Work {
  Size size = 1;         ///< their product
  int64_t capacity = 1;  ///< the product of their capacities, at which the rest is counted
  double flops = 0;
  double unpadded_flops = 0;  ///< further ones, which are done for the true sizes only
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

  /// A size that depends on data. The device computes it and goes on with it, and the host reads it
  /// after the run.
  struct Measured {
    std::string name;   ///< of the node, and so the same in every graph of the model
    size_t guards = 0;  ///< its value is right if this many guards hold, from the first on
    int64_t capacity = 0;
    bool is_bounded = false;  ///< it cannot exceed its capacity
  };

  std::vector<Input> inputs;
  size_t input_symbols = 0;
  std::vector<Measured> measured;  ///< the symbols after those of the inputs
  std::vector<Guard> guards;
  Sizes device_sizes;  ///< the leading elements of `kSizesInput`
  std::vector<Sizes> outputs;
  std::vector<Work> work;
  bool appends = false;  ///< a cache grows inside its input's capacity

  /// The values of the inputs' symbols, followed by as many measured ones as are `known`. Nothing
  /// if those or the inputs' types rule the graph out.
  std::optional<Shape> match(const NamedTensors& given, const Measurements& known = {}) const;
  /// Takes the values of all symbols after a run, and adds those that are right to `known`. True if
  /// every guard holds.
  bool verify(const Shape& symbols, Measurements& known) const;
  /// Whether a run may find that a capacity is too small.
  bool may_overflow() const;
};

}  // namespace netlap::onnx
