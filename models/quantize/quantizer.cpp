#include "models/quantize/quantizer.h"

#include <algorithm>
#include <cmath>

#include "graph/ir/quantized.h"
#include "models/onnx/edit.h"
#include "models/onnx/training_mode.h"
#include "models/quantize/smoothing.h"
#include "runtime/base/notice.h"
#include "runtime/base/pattern.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// The number of the type in a file.
constexpr int64_t kOnnxFloat8E4M3 = 17;

/// The first opset with a scale for each channel, with 16-bit scales, or with `output_dtype`.
int least_opset(const Network& network, DType to) {
  if (is_float(to)) return 21;
  const auto has_16_bits = [](const auto& entry) { return is_16_bit_float(entry.second.dtype()); };
  return std::ranges::any_of(network.document().body.initializers, has_16_bits) ? 19 : 13;
}

void expect_not_quantized(const Network& network) {
  for (const OperatorUse& use : network.operators()) {
    if (use.name.find("uantizeLinear") != std::string::npos || use.name.ends_with("MatMulNBits")) {
      fail("{} is quantised already: it has {}", network.name(), use.name);
    }
  }
}

/// A scale must be positive, in its own type too.
double least_scale(DType dtype) { return dtype == DType::F16 ? 0x1p-24 : 0x1p-60; }

}  // namespace

/// The nodes and initializers of one quantised network.
///
/// ONNX Runtime 1.30 takes FP8 conversions for integer ones, and rewrites them into operators that
/// it then refuses. It leaves them alone if they have no zero point, and if a Reshape that changes
/// nothing stands between the weights and their layer.
class Quantizer::Edit {
 public:
  Edit(const Quantizer& owner, const std::set<size_t>& chosen)
      : owner_(owner), options_(owner.options_) {
    std::set<std::string> inputs;
    for (const size_t i : chosen) {
      inputs.insert(owner.layers_[i].input);
      if (owner.layers_[i].pads) padded_.insert(owner.layers_[i].input);
    }
    for (const size_t i : chosen) {
      const WeightedLayer& layer = owner.layers_[i];
      const DType dtype = layer.weight.dtype();
      quantize_activation(layer.output, 0, layer.input, dtype);
      quantize_weight(layer);
      const std::optional<WeightedLayer::Residual>& residual = layer.residual;
      // Only a shortcut that is then never stored in floats is worth its error.
      if (residual && (inputs.contains(residual->shortcut) ||
                       (residual->maker && chosen.contains(*residual->maker)))) {
        quantize_activation(residual->sum, residual->input, residual->shortcut, dtype);
      }
    }
  }

  onnx::Document applied() const {
    return onnx::rewired(owner_.network_.document(), rewirings_, initializers_);
  }

 private:
  static std::string part(const std::string& tensor, std::string_view role) {
    return fmt::format("{}.{}", tensor, role);
  }

  onnx::Operation conversion(const char* op, const std::string& from, const std::string& tensor,
                             std::string_view role, onnx::Attributes attributes = {}) const {
    onnx::Names inputs = {from, part(tensor, "q_scale")};
    if (!is_float(options_.to)) inputs.push_back(part(tensor, "q_zero"));
    return {.source = {part(tensor, op), op, ""},
            .inputs = std::move(inputs),
            .outputs = {part(tensor, role)},
            .attributes = std::move(attributes)};
  }

  double clip_of(const Observed& seen, int levels) const {
    const double largest = std::max(-seen.least, seen.greatest);
    if (options_.calibrator == Calibrator::Max) return largest;
    const double clip = options_.calibrator == Calibrator::Entropy
                            ? seen.magnitudes.least_divergence(largest, levels)
                            : seen.magnitudes.percentile(options_.percentile);
    // A sample of a sparse tensor may hold nothing but zeros.
    return clip > 1e-6 * largest ? std::min(clip, largest) : largest;
  }

  void add_parameters(const std::string& tensor, DType dtype) {
    const Observed& seen = owner_.observer_->of(tensor);
    // A zero point would make a padding convolution copy its input, unless it is the lowest number.
    const bool is_offset = !options_.symmetric && !is_float(options_.to) &&
                           (seen.least == 0 || !padded_.contains(tensor));
    const double clip = clip_of(seen, is_offset && seen.least == 0 ? 256 : 128);
    const double low = std::max(seen.least, -clip);
    const double step = is_offset ? (std::min(seen.greatest, clip) - low) / 255
                                  : clip / range_of(options_.to).highest;
    const double scale = step > 0 ? std::max(step, least_scale(dtype)) : 1;
    initializers_[part(tensor, "q_scale")] = Tensor::full({dtype, {}}, scale);
    initializers_[part(tensor, "q_zero")] =
        Tensor::full({options_.to, {}}, is_offset ? std::rint(-128 - low / scale) : 0);
  }

  void quantize_activation(const std::string& reader, size_t input, const std::string& tensor,
                           DType dtype) {
    if (!initializers_.contains(part(tensor, "q_scale"))) add_parameters(tensor, dtype);
    onnx::Attributes type;
    if (is_float(options_.to)) type["output_dtype"] = kOnnxFloat8E4M3;
    std::vector<onnx::Operation> nodes;
    if (const Tensor& multiplier = owner_.tensors_.at(tensor).multiplier) {
      initializers_[part(tensor, "smoothing")] = multiplier;
      nodes.push_back({.source = {part(tensor, "Mul"), "Mul", ""},
                       .inputs = {tensor, part(tensor, "smoothing")},
                       .outputs = {part(tensor, "smooth")}});
    }
    nodes.push_back(conversion("QuantizeLinear", nodes.empty() ? tensor : part(tensor, "smooth"),
                               tensor, "q", type));
    nodes.push_back(conversion("DequantizeLinear", part(tensor, "q"), tensor, "dq"));
    rewirings_.push_back({reader, input, part(tensor, "dq"), std::move(nodes)});
  }

  void quantize_weight(const WeightedLayer& layer) {
    // Two layers may read one matrix along different axes.
    std::string name = layer.weight_name + (layer.channel_axis == 0 ? "" : ".columns");
    Builder b;
    Value weight = b.widen(b.constant(layer.weight));
    if (const Tensor& multiplier = owner_.tensors_.at(layer.input).multiplier) {
      Shape shape(b.rank(weight), 1);
      shape[1 - layer.channel_axis] = multiplier.count();
      weight = b.div(weight, b.widen(b.constant(multiplier.reshaped(shape))));
      name = part(name, layer.input);
    }
    Axes others = all_axes(b.rank(weight));
    std::erase(others, layer.channel_axis);
    const Value largest = b.reduce(Fn::Max, b.apply(Fn::Abs, {weight}), others);
    const DType dtype = layer.weight.dtype();
    const Value scale =
        b.cast(b.max(b.div(largest, range_of(options_.to).highest), least_scale(dtype)), dtype);
    const Shape channels = {b.type(scale).count()};
    initializers_[part(name, "q")] =
        b.constant_value(quantize(b, weight, scale, b.scalar(0, options_.to))).value();
    initializers_[part(name, "q_scale")] = b.constant_value(b.reshape(scale, channels)).value();
    initializers_[part(name, "q_zero")] = Tensor::full({options_.to, channels}, 0);
    rewirings_.push_back({layer.output,
                          1,
                          part(name, "dq"),
                          {conversion("DequantizeLinear", part(name, "q"), name, "dq",
                                      {{"axis", layer.channel_axis}})}});
    if (!is_float(options_.to)) return;
    initializers_[part(name, "shape")] = Tensor::of({b.rank(weight)}, layer.weight.shape());
    onnx::Rewiring& last = rewirings_.back();
    last.before.push_back({.source = {part(name, "Reshape"), "Reshape", ""},
                           .inputs = {last.value, part(name, "shape")},
                           .outputs = {part(name, "same")}});
    last.value = part(name, "same");
  }

  const Quantizer& owner_;
  const QuantizeOptions& options_;
  std::set<std::string> padded_;
  std::vector<onnx::Rewiring> rewirings_;
  NamedTensors initializers_;
};

Quantizer::Quantizer(const Network& network, std::span<const NamedTensors> batches,
                     QuantizeOptions options, const std::shared_ptr<Backend>& backend)
    : options_(std::move(options)) {
  expect_not_quantized(network);
  network_ =
      Network(onnx::with_opset(onnx::for_inference(onnx::with_node_names(network.document())),
                               least_opset(network, options_.to)));
  layers_ = find_weighted_layers(network_, batches.front());
  if (!options_.keep_float.empty()) {
    const Pattern pattern(options_.keep_float);
    bool matches = false;
    for (WeightedLayer& layer : layers_) {
      const Source& source = layer.source;
      if (!pattern.found_in(source.name) &&
          (source.module.empty() || !pattern.found_in(source.module)))
        continue;
      layer.stays_float = "it was asked to";
      matches = true;
    }
    if (!matches) fail("no layer's name or module matches \"{}\"", pattern.text());
  }
  for (const size_t i : eligible()) {
    const WeightedLayer& layer = layers_[i];
    tensors_[layer.input] = {layer.weight.dtype(), layer.input_axis};
    if (layer.residual)
      tensors_.try_emplace(layer.residual->shortcut, Watched{layer.weight.dtype()});
  }
  if (tensors_.empty()) {
    fail("{} has no layer to quantise: {}", network.name(),
         layers_.empty() ? "its main graph has no Conv, Gemm or MatMul with constant float weights"
                         : fmt::format("\"{}\", for one, stays in floats because {}",
                                       layers_[0].source.name, layers_[0].stays_float));
  }
  observe(batches, backend);
  if (options_.smooth && !is_float(options_.to) && smooth()) observe(batches, backend);
}

void Quantizer::observe(std::span<const NamedTensors> batches,
                        const std::shared_ptr<Backend>& backend) {
  observer_.emplace(network_, tensors_, backend);
  for (size_t i = 0; i < batches.size(); ++i) {
    progress(fmt::format("calibrating on batch {} of {}", i + 1, batches.size()));
    observer_->observe(batches[i]);
  }
  progress("");
}

bool Quantizer::smooth() {
  bool has_smoothed = false;
  for (auto& [name, watched] : tensors_) {
    // A ReLU's result and a shortcut stay in 8 bits between layers, which is worth more.
    bool may = observer_->of(name).least < 0;
    std::vector<const WeightedLayer*> readers;
    for (const size_t i : eligible()) {
      const WeightedLayer& layer = layers_[i];
      may &= !(layer.residual && layer.residual->shortcut == name) &&
             (layer.input != name || layer.input_axis == watched.axis);
      if (layer.input == name) readers.push_back(&layer);
    }
    if (!may) continue;
    std::vector<float> multipliers = smoothing_factors(observer_->of(name).largest, readers);
    if (multipliers.empty()) continue;
    for (float& factor : multipliers) factor = 1 / factor;
    Shape shape(-watched.axis, 1);
    shape[0] = std::ssize(multipliers);
    watched.multiplier = Tensor::of(shape, multipliers).cast(watched.dtype);
    has_smoothed = true;
  }
  return has_smoothed;
}

std::set<size_t> Quantizer::eligible() const {
  std::set<size_t> numbers;
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (layers_[i].stays_float.empty()) numbers.insert(i);
  }
  return numbers;
}

Network Quantizer::quantized(const std::set<size_t>& chosen) const {
  return Network(Edit(*this, chosen).applied());
}

}  // namespace netlap
