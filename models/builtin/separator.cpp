#include "models/builtin/separator.h"

#include <array>
#include <cmath>

#include "models/onnx/writer.h"
#include "runtime/base/text.h"
#include "runtime/tensor/random.h"

namespace netlap {
namespace {

using Name = std::string;

constexpr int64_t kFrames = 256;
constexpr int64_t kBins = 512;
constexpr int64_t kFaceFrames = 100;
constexpr int64_t kFaceFeatures = 512;
constexpr int64_t kHidden = 400;
constexpr std::array<int64_t, 6> kRates = {1, 2, 4, 8, 16, 32};

struct ConvLayer {
  int64_t width = 0;
  Shape kernel;
  Shape dilations = {1, 1};
};

Signature batch_of(std::string name, const Shape& sample) {
  std::vector<Dimension> shape = {{std::nullopt, "batch"}};
  for (const int64_t size : sample) shape.push_back({size, ""});
  return {std::move(name), DType::F32, shape};
}

class SeparatorWriter {
 public:
  explicit SeparatorWriter(uint64_t seed) : seed_(seed << 16) {}

  Network write() && {
    const Name spectrogram = w_.input(batch_of("spectrogram", {kBins, kFrames, 2}));
    const Name faces = w_.input(batch_of("faces", {kFaceFrames, kFaceFeatures}));
    const Name audio = audio_stream(spectrogram);
    const Name visual = visual_stream(faces);
    const Name both = lstm(glue("Concat", {audio, visual}, {{"axis", 2}}), 8 * kBins / 2 + 256);
    w_.output(head(both), batch_of("mask", {kFrames, kBins}));
    return std::move(w_).finish();
  }

 private:
  /// Both streams return [frames, batch, features].
  Name audio_stream(const Name& spectrogram) {
    std::vector<ConvLayer> layers = {{96, {1, 7}}, {96, {7, 1}}};
    for (const int64_t rate : kRates) layers.push_back({96, {5, 5}, {rate, 1}});
    for (const int64_t rate : kRates) layers.push_back({96, {5, 5}, {rate, rate}});
    layers.push_back({8, {1, 1}});
    const Name every_second = glue(
        "Slice", {spectrogram, integers({0}), integers({kBins}), integers({1}), integers({2})});
    const Name x = conv_stack("audio", transpose(every_second, {0, 3, 2, 1}), 2, layers);
    return reshape(transpose(x, {2, 0, 1, 3}), {0, 0, -1});
  }

  Name visual_stream(const Name& faces) {
    std::vector<ConvLayer> layers = {{256, {7, 1}}};
    for (size_t i = 0; i < 5; ++i) layers.push_back({256, {5, 1}, {kRates.at(i), 1}});
    const Name column = reshape(transpose(faces, {0, 2, 1}), {0, 0, 0, 1});
    const Name x = reshape(conv_stack("faces", column, kFaceFeatures, layers), {0, 0, 0});
    Shape nearest;
    for (int64_t i = 0; i < kFrames; ++i) nearest.push_back(i * kFaceFrames / kFrames);
    return glue("Gather", {transpose(x, {2, 0, 1}), integers(nearest)});
  }

  Name conv_stack(const Name& stack, Name x, int64_t channels,
                  const std::vector<ConvLayer>& layers) {
    int index = 0;
    for (const auto& [width, kernel, dilations] : layers) {
      const int64_t rows = dilations[0] * (kernel[0] - 1) / 2;
      const int64_t columns = dilations[1] * (kernel[1] - 1) / 2;
      enter(stack, index++);
      x = layer("Conv", {x, weight({width, channels, kernel[0], kernel[1]}), bias(width)},
                {{"dilations", dilations}, {"pads", Shape{rows, columns, rows, columns}}});
      enter(stack, index++);
      x = batch_norm(x, width);
      enter(stack, index++);
      x = layer("Relu", {x});
      channels = width;
    }
    return x;
  }

  /// The sum of the two directions, as [batch, frames, hidden].
  Name lstm(const Name& x, int64_t features) {
    const Name w = gates({"weight_ih_l0"}, {4 * kHidden, features});
    const Name r = gates({"weight_hh_l0"}, {4 * kHidden, kHidden});
    const Name b = gates({"bias_ih_l0", "bias_hh_l0"}, {4 * kHidden});
    const Name y = w_.node("LSTM", "/lstm/LSTM", {x, w, r, b},
                           {{"direction", "bidirectional"}, {"hidden_size", kHidden}});
    const onnx::Names halves = w_.node("Split", glue_name("Split"), {y}, {{"axis", 1}}, 2);
    return transpose(reshape(glue("Add", halves), {0, -1, kHidden}), {1, 0, 2});
  }

  /// Both directions' parameters as one operand. PyTorch orders the gates i, f, g, o, and ONNX
  /// i, o, f, g.
  Name gates(const onnx::Names& kinds, const Shape& shape) {
    onnx::Names parts;
    for (const char* direction : {"", "_reverse"}) {
      for (const Name& kind : kinds) {
        const Name whole = uniform("lstm." + kind + direction, shape, 1 / std::sqrt(kHidden));
        const onnx::Names gate = w_.node("Split", "/lstm" + glue_name("Split"), {whole}, {}, 4);
        parts.insert(parts.end(), {gate[0], gate[3], gate[1], gate[2]});
      }
    }
    Shape stacked = {2, -1};
    stacked.insert(stacked.end(), shape.begin() + 1, shape.end());
    return reshape(w_.node("Concat", "/lstm" + glue_name("Concat"), parts, {{"axis", 0}}), stacked);
  }

  Name head(Name x) {
    int index = 0;
    for (const int64_t features : Shape{kHidden, 600, 600}) {
      enter("head", index++);
      x = linear(x, features, 600);
      enter("head", index++);
      x = layer("Relu", {x});
      enter("head", index++);
      x = batch_norm(x, kFrames);
    }
    enter("head", index++);
    x = linear(x, 600, kBins);
    enter("head", index);
    return layer("Sigmoid", {x});
  }

  Name linear(const Name& x, int64_t features, int64_t width) {
    const Name product = layer("MatMul", {x, layer("Transpose", {weight({width, features})})});
    return layer("Add", {product, bias(width)});
  }

  Name batch_norm(const Name& x, int64_t channels) {
    const auto filled = [&](const char* kind, double value) {
      return w_.initializer(module_ + kind, Tensor::full({DType::F32, {channels}}, value));
    };
    return layer("BatchNormalization", {x, filled(".weight", 1), filled(".bias", 0),
                                        filled(".running_mean", 0), filled(".running_var", 1)});
  }

  /// The bound of He (Kaiming) uniform initialisation, which preserves variance through ReLUs.
  Name weight(const Shape& shape) {
    const int64_t fan_in = element_count(shape) / shape[0];
    return uniform(module_ + ".weight", shape, std::sqrt(6 / static_cast<double>(fan_in)));
  }
  Name bias(int64_t size) { return uniform(module_ + ".bias", {size}, 0.05); }
  Name uniform(const Name& name, const Shape& shape, double bound) {
    return w_.initializer(name, random_uniform({DType::F32, shape}, seed_++, -bound, bound));
  }

  /// Sets the module that later calls of `layer`, `weight` and `bias` add to.
  void enter(const Name& stack, int index) {
    module_ = fmt::format("{}.{}", stack, index);
    path_ = fmt::format("/{}/{}/", stack, module_);
  }
  Name layer(const Name& op, onnx::Names inputs, onnx::Attributes attributes = {}) {
    return w_.node(op, path_ + op, std::move(inputs), std::move(attributes));
  }

  /// A node that belongs to no module.
  Name glue(const Name& op, onnx::Names inputs, onnx::Attributes attributes = {}) {
    return w_.node(op, glue_name(op), std::move(inputs), std::move(attributes));
  }
  Name glue_name(const Name& op) { return fmt::format("/{}_{}", op, glue_count_++); }
  Name integers(const Shape& values) {
    return glue("Constant", {}, {{"value", Tensor::of({std::ssize(values)}, values)}});
  }
  Name transpose(const Name& x, const Axes& order) {
    return glue("Transpose", {x}, {{"perm", order}});
  }
  Name reshape(const Name& x, const Shape& shape) { return glue("Reshape", {x, integers(shape)}); }

  onnx::Writer w_{"separator"};
  uint64_t seed_;
  Name module_;
  Name path_;
  int glue_count_ = 0;
};

}  // namespace

Network separator(uint64_t seed) { return SeparatorWriter(seed).write(); }

}  // namespace netlap
