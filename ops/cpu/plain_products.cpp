// Convolutions and matrix products straight from their definitions, for any type and strides.
#include "ops/cpu/lanes.h"
#include "ops/cpu/offers.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/matmul.h"
#include "runtime/tensor/convert.h"
#include "runtime/tensor/scalar_math.h"

namespace netlap::cpu {
namespace {

template <class T>
using Total = std::conditional_t<std::is_integral_v<T>, T, double>;

template <class T>
Total<T> read(const void* memory, int64_t offset) {
  return static_cast<Widened<T>>(static_cast<const T*>(memory)[offset]);
}

/// Stands for the operands of an 8-bit product, whose types may differ.
struct Quantized {};

/// Reads the elements of one of a product's two operands.
template <class T>
struct Factors {
  const void* memory;

  Factors(const Call& /*call*/, const KernelArgs& args, size_t input)
      : memory(args.inputs[input]) {}
  Total<T> operator[](int64_t offset) const { return read<T>(memory, offset); }
};

template <>
struct Factors<Quantized> {
  const uint8_t* memory;
  std::vector<double> values;  ///< by their bits

  Factors(const Call& call, const KernelArgs& args, size_t input)
      : memory(static_cast<const uint8_t*>(args.inputs[input])) {
    const Tensor all({call.inputs[input].dtype, {256}});
    for (int i = 0; i < 256; ++i) all.data()[i] = static_cast<std::byte>(i);
    values = all.to_vector<double>();
  }
  double operator[](int64_t offset) const { return values[memory[offset]]; }
};

template <class T>
void finish(const Call& call, const KernelArgs& args, const Epilogue& epilogue, const Shape& index,
            int64_t channel, Total<T> total) {
  if (const size_t i = Epilogue::bias_input(); epilogue.bias) {
    total = scalar::add(total, read<T>(args.inputs[i], channel * call.inputs[i].strides[0]));
  }
  if (const size_t i = epilogue.residual_input(); epilogue.residual) {
    total = scalar::add(total, read<T>(args.inputs[i], call.inputs[i].distance(index)));
  }
  if (constexpr DType kType = dtype_of<Total<T>>(); epilogue.activation) {
    applier(*epilogue.activation, kType, kType)({&total}, &total, 1);
  }
  static_cast<T*>(args.outputs[0])[call.outputs[0].distance(index)] =
      static_cast<T>(static_cast<Widened<T>>(total));
}

template <>
void finish<Quantized>(const Call& call, const KernelArgs& args, const Epilogue& epilogue,
                       const Shape& index, int64_t channel, double total) {
  const auto of_channel = [&](size_t i) {
    return dispatch(call.inputs[i].dtype, [&]<class T>(T) {
      return static_cast<double>(read<T>(args.inputs[i], channel * call.inputs[i].strides[0]));
    });
  };
  if (epilogue.scaled_to) total *= of_channel(epilogue.scale_input());
  if (epilogue.bias) total += of_channel(Epilogue::bias_input());
  dispatch(call.outputs[0].dtype, [&]<class T>(T) {
    if (const size_t i = epilogue.residual_input(); epilogue.residual) {
      total += static_cast<double>(read<T>(args.inputs[i], call.inputs[i].distance(index)));
    }
    if (epilogue.activation) {
      applier(*epilogue.activation, DType::F64, DType::F64)({&total}, &total, 1);
    }
    T& result = static_cast<T*>(args.outputs[0])[call.outputs[0].distance(index)];
    if constexpr (std::is_integral_v<T> && sizeof(T) == 1) {
      result = scalar::saturate<T>(static_cast<float>(total));
    } else {
      result = converted<T>(total);
    }
  });
}

/// The terms of one element of a convolution's result.
template <class T>
class ConvSum {
 public:
  ConvSum(const Call& call, const ConvProblem& problem, const KernelArgs& args)
      : p_(problem), first_(call, args, 0), second_(call, args, 1) {}

  double of(const Shape& index) const {
    const bool for_weight = p_.result == ConvProblem::Result::W;
    const Shape bounds = spatial(for_weight ? p_.y.shape : p_.w.shape);
    double total = 0;
    Shape other(bounds.size());
    do {
      if (const auto offsets = locate(index, other)) total += over_channels(index, *offsets);
    } while (advance(other, bounds));
    return total;
  }

 private:
  struct Offsets {
    int64_t x = 0;
    int64_t w = 0;
    int64_t y = 0;
  };

  /// The spatial offsets at which the result's `index` meets the tap, or position, `other`.
  std::optional<Offsets> locate(const Shape& index, const Shape& other) const {
    Offsets offsets;
    for (int64_t i = 0; i < p_.window.rank(); ++i) {
      const bool for_weight = p_.result == ConvProblem::Result::W;
      const int64_t tap = for_weight ? index[i + 2] : other[i];
      const int64_t shift = tap * p_.window.dilations[i] - p_.window.pad_before[i];
      int64_t y = for_weight ? other[i] : index[i + 2];
      if (p_.result == ConvProblem::Result::X) y = (index[i + 2] - shift) / p_.window.strides[i];
      const int64_t x = y * p_.window.strides[i] + shift;
      if (x < 0 || x >= p_.x.shape[i + 2] || y < 0 || y >= p_.y.shape[i + 2]) return std::nullopt;
      if (p_.result == ConvProblem::Result::X && x != index[i + 2]) return std::nullopt;
      offsets.x += x * p_.x.strides[i + 2];
      offsets.w += tap * p_.w.strides[i + 2];
      offsets.y += y * p_.y.strides[i + 2];
    }
    return offsets;
  }

  double over_channels(const Shape& index, const Offsets& at) const {
    const Shape& x = p_.x.strides;
    const Shape& w = p_.w.strides;
    const Shape& y = p_.y.strides;
    const int64_t inputs = p_.w.shape[1];
    const int64_t outputs = p_.w.shape[0] / p_.groups;
    if (p_.result == ConvProblem::Result::Y) {
      const int64_t c = index[1] / outputs * inputs;
      return dot(inputs, at.x + index[0] * x[0] + c * x[1], x[1], at.w + index[1] * w[0], w[1]);
    }
    if (p_.result == ConvProblem::Result::X) {
      const int64_t k = index[1] / inputs * outputs;
      return dot(outputs, at.y + index[0] * y[0] + k * y[1], y[1],
                 at.w + k * w[0] + index[1] % inputs * w[1], w[0]);
    }
    const int64_t c = index[0] / outputs * inputs + index[1];
    return dot(p_.x.shape[0], at.x + c * x[1], x[0], at.y + index[0] * y[1], y[0]);
  }

  double dot(int64_t count, int64_t a, int64_t a_stride, int64_t b, int64_t b_stride) const {
    double total = 0;
    for (int64_t i = 0; i < count; ++i) {
      total += first_[a + i * a_stride] * second_[b + i * b_stride];
    }
    return total;
  }

  const ConvProblem& p_;
  Factors<T> first_;
  Factors<T> second_;
};

template <class T>
void convolve(const Call& call, const ConvProblem& problem, const KernelArgs& args) {
  const ConvSum<T> sum(call, problem, args);
  for_each_index(call.outputs[0].shape, 64, [&](const Shape& index) {
    finish<T>(call, args, problem.epilogue, index, index[1], sum.of(index));
  });
}

template <class T>
void multiply(const Call& call, const KernelArgs& args) {
  const View& a = call.inputs[0];
  const View& b = call.inputs[1];
  const Factors<T> first(call, args, 0);
  const Factors<T> second(call, args, 1);
  const int64_t depth = a.shape.back();
  for_each_index(call.outputs[0].shape, depth, [&](const Shape& index) {
    const int64_t column = index.back();
    const int64_t row = a.distance(index) - column * a.strides.back();
    const int64_t down = b.strides[b.rank() - 2];
    const int64_t top =
        b.rank() == 2 ? column * b.strides[1] : b.distance(index) - index[b.rank() - 2] * down;
    Total<T> total = 0;
    for (int64_t k = 0; k < depth; ++k) {
      total = scalar::add(total,
                          scalar::mul(first[row + k * a.strides.back()], second[top + k * down]));
    }
    const MatMul& op = *call.op.as<MatMul>();
    using Wide = std::conditional_t<std::is_same_v<T, Quantized>, T, Widened<T>>;
    (op.wide ? finish<Wide> : finish<T>)(call, args, op.epilogue, index, column, total);
  });
}

}  // namespace

void offer_plain_conv(const Call& call, std::vector<Engine>& engines) {
  const std::optional<ConvProblem> problem = ConvProblem::of(call);
  if (!problem) return;
  engines.push_back(plain_engine([call, problem = *problem](const KernelArgs& args) {
    if (problem.is_quantized()) {
      convolve<Quantized>(call, problem, args);
      return;
    }
    dispatch(problem.x.dtype, [&]<class T>(T) {
      if constexpr (!std::is_integral_v<T>) convolve<T>(call, problem, args);
    });
  }));
}

void offer_plain_matmul(const Call& call, std::vector<Engine>& engines) {
  if (!call.op.as<MatMul>()) return;
  engines.push_back(plain_engine([call](const KernelArgs& args) {
    if (netlap::Product::of(call, call.op.as<MatMul>()->epilogue).is_quantized()) {
      multiply<Quantized>(call, args);
      return;
    }
    dispatch(call.inputs[0].dtype, [&]<class T>(T) { multiply<T>(call, args); });
  }));
}

}  // namespace netlap::cpu
