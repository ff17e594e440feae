#pragma once

#include <string>

#include "models/onnx/document.h"

namespace netlap::onnx {

/// Makes a model node by node. Values go by name, and each call returns the name that it defines.
///
///     Writer w("tiny");
///     const std::string x = w.input({"x", DType::F32, {{{std::nullopt, "batch"}, {8, ""}}}});
///     const std::string y = w.node("Gemm", "/fc/Gemm", {x, w.initializer("fc.weight", weight)},
///                                  {{"transB", 1}});
///     w.output(y, {"y", DType::F32});
///     Network network = std::move(w).finish();
class Writer {
 public:
  explicit Writer(std::string name, int opset = 17);

  std::string input(Signature signature);
  /// Shares the tensor's elements.
  std::string initializer(std::string name, Tensor value);
  /// A name such as "/layer1/layer1.0/conv2/Conv" also gives the module, "layer1.0.conv2".
  std::string node(std::string op, std::string name, Names inputs, Attributes attributes = {});
  /// A node with several results.
  Names node(std::string op, std::string name, Names inputs, Attributes attributes, int results);
  /// Makes `value` an output under the signature's name.
  void output(const std::string& value, Signature signature);

  Network finish() &&;

 private:
  Document document_;
};

}  // namespace netlap::onnx
