#include "tools/explain/variant_errors.h"

#include <cmath>

#include "graph/ir/leaves.h"
#include "graph/passes/fold_quantization.h"
#include "models/model.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"
#include "tools/cli/shared_options.h"
#include "tools/explain/output_error.h"

namespace netlap {

VariantErrors::VariantErrors(Variant reference, Subject subject, std::shared_ptr<Backend> backend)
    : reference_(std::move(reference)), subject_(std::move(subject)), backend_(std::move(backend)) {
  if (reference_.arguments.has("train")) gradients_.emplace(reference_.arguments, backend_);
}

std::vector<Probe> VariantErrors::probe(const Variant& variant, const Subject& subject) const {
  progress(fmt::format("checking each layer's values in {}", variant.name));
  Graph graph = subject.network.trace(subject.inputs, {.training = gradients_.has_value()}).graph;
  // In 8 bits, most layers' results exist only inside their kernels.
  if (!variant.quantized.empty()) simulate_quantization(graph);
  std::vector<Tensor> inputs;
  for (const Value input : graph.inputs) {
    inputs.push_back(subject.inputs.at(graph.producer(input).as<Input>()->name));
  }
  return probe_layers(std::move(graph), inputs, read_compile_options(variant.arguments), backend_);
}

const std::vector<Probe>& VariantErrors::expected() {
  if (!expected_) expected_ = probe(reference_, subject_);
  return *expected_;
}

std::vector<Tensor> VariantErrors::outputs(const Arguments& arguments,
                                           const Subject& subject) const {
  Model model(subject.network, backend_, without_tuning(read_compile_options(arguments)));
  model.set_seed(read_input_sources(arguments).seed);
  return model.run(subject.inputs);
}

void VariantErrors::examine(const Variant& variant, const Subject& subject, Run& run) {
  run.accuracy = assess(expected(), probe(variant, subject), run.tolerance);
  if (gradients_) {
    run.gradients = gradients_->of(variant.arguments, run.gradient_tolerance);
    // A loss that is not finite spoils all gradients, through no fault of the backward pass.
    if (run.accuracy.first_loss && !std::isfinite(run.output_error.value_or(0)))
      run.gradients->first_loss.reset();
  }
  progress("");
}

Fp32Layers VariantErrors::find_fp32(const Variant& variant, const Subject& subject,
                                    const Run& run) {
  const std::vector<Tensor> wanted =
      gradients_ ? std::vector<Tensor>() : outputs(reference_.arguments, subject_);
  return find_fp32_layers(expected(), [&](const std::string& pattern) {
    const Arguments arguments = variant.arguments.with("keep-fp32", pattern);
    if (gradients_) return !gradients_->of(arguments, run.gradient_tolerance).first_loss;
    return worst_error(outputs(arguments, subject), wanted).value_or(INFINITY) <= run.tolerance;
  });
}

}  // namespace netlap
