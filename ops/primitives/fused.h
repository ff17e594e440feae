#pragma once

#include <array>

#include "ops/primitives/op.h"
#include "ops/primitives/pointwise.h"
#include "runtime/tensor/tensor.h"

namespace netlap {

/// Along one axis, which positions of a kernel's domain hold elements of a padded input:
/// `start + i * step` holds element i, for i below `size`. The others read as zero.
struct Padding {
  int64_t start = 0;
  int64_t step = 1;
  int64_t size = 0;

  bool operator==(const Padding&) const = default;
};

/// One instruction of a fused kernel.
struct Step {
  enum class Kind : uint8_t {
    Load,     ///< of the call's input `operand`
    Literal,  ///< `bits` are those of a value of type `widened(dtype)`
    Apply,    ///< `fn` of `args`
    Reduce,   ///< `args[0]`, folded over the kernel's reduced axes with `fn`
    /// The sum of `args[0]` over the one axis that is not reduced, which is the innermost loop. It
    /// is known at once, in the same pass. Only GPU kernels have any.
    RowSum,
  };

  Kind kind = Kind::Load;
  DType dtype = DType::F32;
  Fn fn = Fn::Cast;
  std::array<int, 3> args = {-1, -1, -1};  ///< earlier steps
  int operand = -1;
  uint64_t bits = 0;
  /// Each element of a Load's input equals its offset, so a kernel may compute it instead.
  bool counts = false;

  static Step literal(const Tensor& scalar);
  /// For another list of steps, in which each earlier step `i` has become `numbers[i]`.
  Step renumbered(const std::vector<int>& numbers) const;

  bool operator==(const Step&) const = default;
};

/// Pointwise work and reductions over one domain, as one kernel. It is the only form in which
/// Pointwise, Reduce, Pad and Copy reach a backend.
///
/// Inputs have the domain's shape unless padded. Outputs have it too, or size 1 on the reduced
/// axes; that of a RowSum has stride 0 along its row. A step may use the result of a Reduce, which
/// takes another pass over the reduced axes. An output may lie where an input with the same strides
/// does.
struct Fused {
  static constexpr std::string_view kName = "Fused";
  Shape shape;
  Axes axes;  ///< the reduced ones
  std::vector<Step> steps;
  std::vector<int> results;                    ///< the step that each output stores
  std::vector<std::vector<Padding>> paddings;  ///< for each input, one an axis; empty if unpadded
  /// Operands, counting the inputs and then the outputs, that hold eight Bools in each byte, the
  /// first in the lowest bit. Their views are of those bytes, so shorter along `packed_axis`, which
  /// must be the innermost loop. Only GPU kernels have any.
  std::vector<size_t> packed;
  int64_t packed_axis = 0;
  /// Whether a GPU offers it in several geometries, for the tuner to time.
  bool tuned = false;

  /// The kernel for one Pointwise, Reduce, Pad or Copy.
  static Fused of(const Op& op, Types inputs);

  /// Throws: kernels are made by fusion, and are never nodes of a graph.
  TensorType infer(Types inputs) const;
  std::string attributes() const;
  Traits traits() const { return {.tuned = tuned}; }
  double flops(Types inputs, Types outputs) const;

  bool is_packed(size_t operand) const;
  bool counts(size_t input) const;
  bool has_row_sums() const;

  /// The functions applied, for people: "sub mul add relu".
  std::string summary() const;

  /// For each step, how many passes over the reduced axes must have ended before it is known.
  std::vector<int> passes_before() const;
  /// For each step, whether computing `roots` evaluates it. The argument of a Reduce is not
  /// followed, since an earlier pass has dealt with it.
  std::vector<bool> needed_for(const std::vector<int>& roots) const;
};

/// Whether the op becomes part of a Fused kernel.
bool is_fusible(const Op& op);

}  // namespace netlap
