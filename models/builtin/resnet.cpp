#include "models/builtin/resnet.h"

#include <array>
#include <cctype>
#include <cmath>
#include <numeric>

#include "models/onnx/writer.h"
#include "runtime/base/text.h"
#include "runtime/tensor/random.h"

namespace netlap {
namespace {

constexpr std::array<int, 4> kBlocksInStage = {3, 4, 6, 3};
/// Residual branches are scaled down, as in a trained network, so that activations do not grow with
/// depth.
constexpr double kBranchGain = 0.25;

/// What PyTorch's exporter calls a module's node: "/layer1/layer1.0/conv2/Conv".
std::string node_name(std::string_view module, std::string_view op) {
  std::string name;
  std::string scope;
  while (!module.empty()) {
    const std::string_view part = module.substr(0, module.find('.'));
    const bool is_index = std::isdigit(static_cast<unsigned char>(part[0])) != 0;
    scope = is_index ? fmt::format("{}.{}", scope, part) : std::string(part);
    name += '/' + scope;
    module.remove_prefix(std::min(part.size() + 1, module.size()));
  }
  return fmt::format("{}/{}", name, op);
}

struct Features {
  std::string name;
  int64_t channels = 0;
};

/// The layers of a residual network, each with its seeded parameters.
class Layers {
 public:
  Layers(std::string name, uint64_t seed) : writer_(std::move(name)), seed_(seed << 16) {}

  Features input() {
    return {writer_.input({"input", DType::F32, {{{std::nullopt, "batch"}, {3}, {224}, {224}}}}),
            3};
  }

  Features conv(const std::string& module, const Features& x, int64_t channels, int64_t size,
                int64_t stride = 1, double gain = 1) {
    const std::string w = weight(module, {channels, x.channels, size, size}, gain);
    return {node("Conv", module, {x.name, w},
                 {{"strides", Shape(2, stride)}, {"pads", Shape(4, size / 2)}}),
            channels};
  }

  Features norm(const std::string& module, const Features& x, double gain = 1) {
    return {node("BatchNormalization", module,
                 {x.name, filled(module + ".weight", x.channels, gain),
                  filled(module + ".bias", x.channels, 0),
                  filled(module + ".running_mean", x.channels, 0),
                  filled(module + ".running_var", x.channels, 1)}),
            x.channels};
  }

  Features relu(const std::string& module, const Features& x) {
    return {node("Relu", module, {x.name}), x.channels};
  }

  Features norm_relu(const std::string& module, const Features& x) {
    return relu(module, norm(module, x));
  }

  Features add(const std::string& module, const Features& a, const Features& b) {
    return {node("Add", module, {a.name, b.name}), a.channels};
  }

  Features max_pool(const std::string& module, const Features& x) {
    return {node("MaxPool", module, {x.name},
                 {{"kernel_shape", Shape(2, 3)}, {"strides", Shape(2, 2)}, {"pads", Shape(4, 1)}}),
            x.channels};
  }

  std::string node(const std::string& op, const std::string& module, onnx::Names inputs,
                   onnx::Attributes attributes = {}) {
    return writer_.node(op, node_name(module, op), std::move(inputs), std::move(attributes));
  }

  std::string filled(std::string name, int64_t count, double value) {
    return writer_.initializer(std::move(name), Tensor::full({DType::F32, {count}}, value));
  }

  /// Scaled weight standardisation: each filter has zero mean, and a gain that restores the
  /// variance lost in a ReLU. Without trained batch statistics, the ReLUs' mean shift would
  /// otherwise accumulate and swamp the signal (Brock et al. 2021, arXiv 2101.08692).
  std::string weight(const std::string& module, const Shape& shape, double gain = 1) {
    constexpr double kReluVariance = 0.3408;
    const int64_t taps = element_count(shape) / shape[0];
    const double bound = gain * std::sqrt(3 / (kReluVariance * static_cast<double>(taps)));
    const Tensor value = random_uniform({DType::F32, shape}, seed_++, -bound, bound);
    for (int64_t k = 0; k < shape[0]; ++k) {
      const std::span<float> filter = value.values<float>().subspan(k * taps, taps);
      const float mean = std::reduce(filter.begin(), filter.end()) / static_cast<float>(taps);
      for (float& tap : filter) tap -= mean;
    }
    return writer_.initializer(module + ".weight", value);
  }

  Network finish(const std::string& logits, int64_t classes) {
    writer_.output(logits, {"logits", DType::F32, {{{std::nullopt, "batch"}, {classes}}}});
    return std::move(writer_).finish();
  }

 private:
  onnx::Writer writer_;
  uint64_t seed_;
};

Features add_shortcut(Layers& l, const std::string& block, Features x, const Features& y,
                      int64_t stride) {
  if (x.channels != y.channels) {
    x = l.norm(block + ".downsample.1", l.conv(block + ".downsample.0", x, y.channels, 1, stride));
  }
  return l.add(block, y, x);
}

Features basic_block(Layers& l, const std::string& block, const Features& x, int64_t width,
                     int64_t stride) {
  Features y = l.conv(block + ".conv1", x, width, 3, stride);
  y = l.relu(block + ".relu", l.norm(block + ".bn1", y));
  y = l.norm(block + ".bn2", l.conv(block + ".conv2", y, width, 3), kBranchGain);
  return l.relu(block + ".relu_1", add_shortcut(l, block, x, y, stride));
}

Features bottleneck(Layers& l, const std::string& block, const Features& x, int64_t width,
                    int64_t stride) {
  Features y = l.conv(block + ".conv1", x, width, 1);
  y = l.relu(block + ".relu", l.norm(block + ".bn1", y));
  y = l.conv(block + ".conv2", y, width, 3, stride);
  y = l.relu(block + ".relu_1", l.norm(block + ".bn2", y));
  y = l.norm(block + ".bn3", l.conv(block + ".conv3", y, 4 * width, 1), kBranchGain);
  return l.relu(block + ".relu_2", add_shortcut(l, block, x, y, stride));
}

Features preactivated_bottleneck(Layers& l, const std::string& block, const Features& x,
                                 int64_t width, int64_t stride) {
  const Features active = l.norm_relu(block + ".norm1", x);
  const Features shortcut = x.channels == 4 * width
                                ? x
                                : l.conv(block + ".downsample.conv", active, 4 * width, 1, stride);
  Features y = l.conv(block + ".conv1", active, width, 1);
  y = l.conv(block + ".conv2", l.norm_relu(block + ".norm2", y), width, 3, stride);
  y = l.conv(block + ".conv3", l.norm_relu(block + ".norm3", y), 4 * width, 1, 1, kBranchGain);
  return l.add(block, y, shortcut);
}

int64_t stride_of(size_t stage, int block) { return stage > 0 && block == 0 ? 2 : 1; }

Network resnet(Layers l, decltype(bottleneck)& add_block, const std::array<int, 4>& blocks_in_stage,
               int64_t classes) {
  Features x = l.conv("conv1", l.input(), 64, 7, 2);
  x = l.max_pool("maxpool", l.relu("relu", l.norm("bn1", x)));
  for (size_t stage = 0; stage < blocks_in_stage.size(); ++stage) {
    for (int block = 0; block < blocks_in_stage[stage]; ++block) {
      x = add_block(l, fmt::format("layer{}.{}", stage + 1, block), x, 64 << stage,
                    stride_of(stage, block));
    }
  }
  const std::string pooled =
      l.node("Flatten", "", {l.node("GlobalAveragePool", "avgpool", {x.name})});
  const std::string logits =
      l.node("Gemm", "fc",
             {pooled, l.weight("fc", {classes, x.channels}), l.filled("fc.bias", classes, 0)},
             {{"transB", int64_t{1}}});
  return l.finish(logits, classes);
}

}  // namespace

Network resnet18(uint64_t seed, int64_t classes) {
  return resnet({"resnet18", seed}, basic_block, {2, 2, 2, 2}, classes);
}

Network resnet50(uint64_t seed, int64_t classes) {
  return resnet({"resnet50", seed}, bottleneck, kBlocksInStage, classes);
}

Network resnet50_v2(uint64_t seed, int64_t classes) {
  Layers l("resnet50-v2", seed);
  Features x = l.max_pool("stem.pool", l.conv("stem.conv", l.input(), 64, 7, 2));
  for (size_t stage = 0; stage < kBlocksInStage.size(); ++stage) {
    for (int block = 0; block < kBlocksInStage[stage]; ++block) {
      x = preactivated_bottleneck(l, fmt::format("stages.{}.blocks.{}", stage, block), x,
                                  64 << stage, stride_of(stage, block));
    }
  }
  x = l.norm_relu("norm", x);
  const std::string pooled = l.node("GlobalAveragePool", "head.global_pool", {x.name});
  const std::string scores = l.node("Conv", "head.fc",
                                    {pooled, l.weight("head.fc", {classes, x.channels, 1, 1}),
                                     l.filled("head.fc.bias", classes, 0)});
  return l.finish(l.node("Flatten", "head.flatten", {scores}), classes);
}

}  // namespace netlap
