#include "models/builtin/small_cnn.h"

#include <cmath>

#include "models/onnx/writer.h"
#include "runtime/base/text.h"
#include "runtime/tensor/random.h"

namespace netlap {
namespace {

class SmallCnnWriter {
 public:
  explicit SmallCnnWriter(uint64_t seed) : seed_(seed << 8) {}

  Network write() && {
    const Dimension batch{std::nullopt, "batch"};
    x_ = w_.input({"image", DType::F32, {{batch, {1, ""}, {28, ""}, {28, ""}}}});
    block("1", 1, 32);
    block("2", 32, 64);
    apply("Flatten", "flatten");
    linear("fc1", 64 * 7 * 7, 128);
    apply("Relu", "relu3");
    apply("Dropout", "dropout", {filled("dropout.ratio", {}, 0.25)});
    linear("fc2", 128, 10);
    w_.output(x_, {"logits", DType::F32, {{batch, {10, ""}}}});
    return std::move(w_).finish();
  }

 private:
  void apply(const std::string& op, const std::string& module, onnx::Names operands = {},
             onnx::Attributes attributes = {}) {
    operands.insert(operands.begin(), x_);
    x_ = w_.node(op, fmt::format("/{}/{}", module, op), std::move(operands), std::move(attributes));
  }

  std::string filled(const std::string& name, const Shape& shape, double value) {
    return w_.initializer(name, Tensor::full({DType::F32, shape}, value));
  }

  /// PyTorch's default initialisation.
  std::string drawn(const std::string& name, const Shape& shape, int64_t fan_in) {
    const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
    return w_.initializer(name, random_uniform({DType::F32, shape}, seed_++, -bound, bound));
  }

  void block(const std::string& number, int64_t in, int64_t out) {
    const std::string conv = "conv" + number;
    const std::string norm = "bn" + number;
    apply("Conv", conv, {drawn(conv + ".weight", {out, in, 3, 3}, in * 9)},
          {{"kernel_shape", Shape{3, 3}}, {"pads", Shape{1, 1, 1, 1}}});
    apply("BatchNormalization", norm,
          {filled(norm + ".weight", {out}, 1), filled(norm + ".bias", {out}, 0),
           filled(norm + ".running_mean", {out}, 0), filled(norm + ".running_var", {out}, 1)});
    apply("Relu", "relu" + number);
    apply("MaxPool", "pool" + number, {},
          {{"kernel_shape", Shape{2, 2}}, {"strides", Shape{2, 2}}});
  }

  void linear(const std::string& name, int64_t in, int64_t out) {
    apply("Gemm", name, {drawn(name + ".weight", {out, in}, in), drawn(name + ".bias", {out}, in)},
          {{"transB", int64_t{1}}});
  }

  onnx::Writer w_{"small-cnn"};
  uint64_t seed_;
  std::string x_;
};

}  // namespace

Network small_cnn(uint64_t seed) { return SmallCnnWriter(seed).write(); }

}  // namespace netlap
