#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/builder.h"
#include "runtime/execute/residents.h"
#include "runtime/tensor/lazy_tensor.h"

namespace netlap {

/// All trained parameters, side by side in one flat buffer for each type that they are computed
/// with. An update is then one expression over each buffer, however many parameters there are.
///
/// A buffer comes in several roles, each a Variable: the master weights and the optimizer's moments
/// in the widened type, and for a 16-bit type the working copy that the layers read. Convolution
/// weights lie channels-last, so no layer copies or converts its parameters.
class ParameterPack {
 public:
  static constexpr std::string_view kWeights = "weights";
  static constexpr std::string_view kWorkingCopy = "working_copy";

  /// Parameters that lie side by side in one buffer.
  struct Bucket {
    size_t buffer = 0;
    std::vector<size_t> parameters;  ///< as indices of `names`
    int first_use = 0;               ///< orders the buckets as the forward pass first reads them
  };

  /// Takes the trainable Variables that `scored` depends on in a prepared graph.
  ParameterPack(const Graph& graph, Value scored);

  size_t buffer_count() const { return buffers_.size(); }
  /// The type that the layers read a buffer in, and so the type of its gradient.
  DType working_type(size_t buffer) const { return buffers_[buffer].working.dtype(); }
  std::vector<std::string> names() const;
  int64_t value_count() const;
  static bool is_buffer(std::string_view variable);

  /// Replaces each parameter, and any casts of it, by a leaf of its working type. Trainable
  /// Variables that are not in the pack become constants.
  void make_leaves(Graph& graph) const;
  /// Those leaves, one a parameter, to take gradients by.
  Values leaves(Builder& b) const;
  /// Replaces each leaf by a view of its buffer.
  void place_leaves(Graph& graph) const;

  /// Lays one value a parameter out as the buffers are.
  Values flatten(Builder& b, const Values& parts) const;
  /// The same for one bucket's part of its buffer.
  Value flatten(Builder& b, const Values& parts, const Bucket& bucket) const;
  /// Cuts each buffer in turn into buckets of up to `most_bytes`, or of one parameter.
  std::vector<Bucket> buckets(int64_t most_bytes) const;
  /// A role other than the two above starts as zeros.
  Value variable(Builder& b, std::string_view role, size_t buffer) const;

  /// From one tensor a buffer to one a parameter, by name.
  NamedTensors unpack(const std::vector<Tensor>& buffers) const;
  /// The parameters by name, in the widened type. `residents` and the pack must outlive them.
  LazyTensors read(Residents& residents, std::string_view role) const;
  /// `value` must have the parameter's shape. Writing the weights renews the working copy.
  void write(Residents& residents, std::string_view role, const std::string& parameter,
             const Tensor& value) const;

 private:
  struct Slot {
    std::string name;
    Shape shape;
    Axes order;  ///< of the axes in memory
    size_t buffer = 0;
    int64_t offset = 0;
    int first_use = 0;
  };

  /// Initial values.
  struct Buffer {
    Tensor weights;
    Tensor working;
    Tensor zeros;
  };

  std::string variable_name(std::string_view role, size_t buffer) const;
  Value leaf(Builder& b, const Slot& slot) const;
  const Tensor& initial_value(std::string_view role, size_t buffer) const;
  /// The slot's place on the device.
  Memory locate(Residents& residents, std::string_view role, const Slot& slot) const;

  std::vector<Slot> slots_;
  std::map<std::string, size_t> slot_by_name_;
  std::vector<Buffer> buffers_;
};

}  // namespace netlap
