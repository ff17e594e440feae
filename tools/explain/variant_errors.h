#pragma once

#include "tools/explain/comparison.h"
#include "tools/explain/gradient_errors.h"
#include "tools/explain/variants.h"

namespace netlap {

/// What a variant runs.
struct Subject {
  Network network;
  NamedTensors inputs;
};

/// Finds where the variants of one model differ from the most precise one, in untuned runs of their
/// own.
class VariantErrors {
 public:
  VariantErrors(Variant reference, Subject subject, std::shared_ptr<Backend> backend);

  /// Fills in the errors of the run's layers and, in training, of its gradients.
  void examine(const Variant& variant, const Subject& subject, Run& run);
  /// For the run's tolerances.
  Fp32Layers find_fp32(const Variant& variant, const Subject& subject, const Run& run);

 private:
  std::vector<Probe> probe(const Variant& variant, const Subject& subject) const;
  const std::vector<Probe>& expected();
  std::vector<Tensor> outputs(const Arguments& arguments, const Subject& subject) const;

  Variant reference_;
  Subject subject_;
  std::shared_ptr<Backend> backend_;
  std::optional<std::vector<Probe>> expected_;
  std::optional<GradientCheck> gradients_;  ///< in training
};

}  // namespace netlap
