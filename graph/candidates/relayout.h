#pragma once

#include <functional>
#include <vector>

#include "graph/candidates/candidate.h"

namespace netlap {

/// A rearrangement of a tensor that can be undone: zero padding, reshapes and transposes, on its
/// channels-last form [N, spatial..., C].
class Relayout {
 public:
  /// Changes nothing yet. `shape` is [N, C, spatial...].
  explicit Relayout(const Shape& shape);

  Relayout& pad(const Shape& before, const Shape& after);
  /// Pads the end of each axis up to `shape`, or crops it.
  Relayout& pad_to(const Shape& shape);
  Relayout& pad_axis_to(int64_t axis, int64_t size);
  Relayout& reshape(const Shape& shape);
  Relayout& transpose(const Axes& order);

  /// The channels-last shape so far.
  const Shape& shape() const { return shape_; }
  /// The result's shape as [N, C, spatial...].
  Shape result_shape() const;

  Value apply(Builder& b, Value x) const;
  Value undo(Builder& b, Value x) const;

 private:
  using Step = std::function<Value(Builder&, Value)>;

  Shape shape_;
  std::vector<Step> forward_;
  std::vector<Step> backward_;
};

/// A convolution that gives the same result on rearranged tensors. Since each rearrangement only
/// moves elements and adds zeros, the same description serves both of its gradients.
struct EquivalentConv {
  explicit EquivalentConv(const ConvProblem& problem);

  Candidate candidate(std::string name) const;

  ConvProblem original;
  Window window;
  Relayout x;
  Relayout w;
  Relayout y;
  /// These replace `w.apply`, and zero padding of the bias, if they are set.
  std::function<Value(Builder&, Value)> make_weight;
  std::function<Value(Builder&, Value)> make_bias;
};

}  // namespace netlap
