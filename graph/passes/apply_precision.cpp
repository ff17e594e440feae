#include "graph/passes/apply_precision.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "graph/candidates/candidate.h"
#include "graph/ir/leaves.h"
#include "graph/ir/quantized.h"
#include "graph/passes/find_spectral_work.h"
#include "ops/primitives/attention.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/quantize.h"
#include "runtime/base/text.h"
#include "runtime/base/thread_pool.h"
#include "runtime/tensor/constant_memo.h"

namespace netlap {
namespace {

/// The precision in which a float value is kept. A node takes the last listed among its operands.
enum class Width : uint8_t {
  Narrow,        ///< stored in 16 bits
  Declared,      ///< as the model gave it: inputs, weights, and what is made of those alone
  Fp32InKernel,  ///< FP32 within a chain of pointwise work, and narrowed where it must be stored
  Fp32,          ///< FP32 until a product or a norm takes it
  OutOfRange,    ///< made from a constant too large for 16 bits, such as the -3e38 of a mask
};

bool is_under_policy(DType dtype) { return is_16_bit_float(dtype) || dtype == DType::F32; }

bool overflows(const Tensor& tensor, DType storage) {
  if (!is_16_bit_float(storage) || !is_under_policy(tensor.dtype())) return false;
  const float largest = storage == DType::F16 ? 65504.0F : 0x1.fep127F;
  return ConstantMemo::fact(tensor, fmt::format("overflows {}", name_of(storage)), [&] {
    const Tensor wide = tensor.cast(DType::F32);
    const std::span<const float> values = wide.values<float>();
    const auto is_beyond = [&](float x) { return std::fabs(x) > largest && std::isfinite(x); };
    std::atomic<bool> found = false;
    parallel_for(wide.count(), 1 << 15, [&](int64_t begin, int64_t end) {
      if (std::ranges::any_of(values.subspan(begin, end - begin), is_beyond)) found = true;
    });
    return found.load();
  });
}

bool is_named_by(const Pattern& pattern, const Origin& origin) {
  return std::ranges::any_of(origin.sources(), [&](const Source& s) {
    return pattern.found_in(s.name) || (!s.module.empty() && pattern.found_in(s.module));
  });
}

/// Marks the nodes that compute a scale, or an 8-bit product's bias, from the statistics of a
/// tensor. Products of scales are too small for FP16.
std::vector<bool> find_scale_work(const Graph& graph) {
  std::vector<bool> marked(graph.size());
  for (int i = graph.size() - 1; i >= 0; --i) {
    const Node& node = graph.nodes[i];
    if (node.as<Quantize>() || node.as<Dequantize>()) {
      marked[node.input(1).node] = marked[node.input(2).node] = true;
    } else if (is_quantized_product(graph, node)) {
      const Epilogue& epilogue = *epilogue_of(node.op);
      if (epilogue.bias) marked[node.input(Epilogue::bias_input()).node] = true;
      if (epilogue.scaled_to) marked[node.input(epilogue.scale_input()).node] = true;
    }
    if (!marked[i] || !(node.as<Pointwise>() || node.op.is_view() || node.as<Quantize>())) continue;
    for (const Value input : node.inputs) marked[input.node] = true;
  }
  return marked;
}

class CastInsertion {
 public:
  CastInsertion(const Graph& old, DType storage, const std::string& keep_fp32)
      : old_(old),
        uses_(count_uses(old)),
        storage_(storage),
        scale_work_(find_scale_work(old)),
        spectral_(is_16_bit_float(storage) ? find_spectral_work(old)
                                           : std::vector<bool>(old.size())) {
    if (!keep_fp32.empty()) kept_.emplace(keep_fp32);
  }

  Graph run() && {
    find_moves_into_products();
    for (int i = 0; i < old_.size(); ++i) visit(i);
    if (kept_ && !kept_any_) fail("no node's name or module matches \"{}\"", kept_->text());
    for (const auto& [name, value] : old_.outputs) b_.output(name, as_declared(value));
    for (const auto& [variable, value] : old_.updates) {
      b_.update(b_.emit(old_.producer(variable).op, {}), as_declared(value));
    }
    return std::move(b_).finish();
  }

 private:
  struct Recast {
    Value value;
    Width width = Width::Narrow;  // also for the types that the policy leaves alone
  };

  Value as_declared(Value old) {
    b_.set_origin(old_.producer(old).origin);
    return b_.cast(moved_.at(old).value, old_.type(old).dtype);
  }

  bool is_kept(const Node& node) {
    const bool kept = kept_ && is_named_by(*kept_, node.origin);
    kept_any_ |= kept;
    return kept;
  }

  /// Marks the views, Pads and Concats whose results only 16-bit products read in the end.
  void find_moves_into_products() {
    moves_into_products_.assign(old_.size(), true);
    for (const Value root : old_.roots()) moves_into_products_[root.node] = false;
    for (int i = old_.size() - 1; i >= 0; --i) {
      const Node& node = old_.nodes[i];
      if (!node.op.is_view() && !node.as<Pad>() && !node.as<Concat>()) {
        moves_into_products_[i] = false;
      }
      const bool is_product = node.op.numerics() == Numerics::Multiplies && !spectral_[i] &&
                              !scale_work_[i] && !is_kept(node);
      for (size_t k = 0; k < node.inputs.size(); ++k) {
        if (!moves_into_products_[i] && !(is_product && k < 2)) {
          moves_into_products_[node.input(k).node] = false;
        }
      }
    }
  }

  bool is_exact_in_storage(Value value) const {
    const std::optional<double> number = b_.scalar_value(value);
    return number && Tensor::full({storage_, {}}, *number).to_vector<double>()[0] == *number;
  }

  Width width_of(Value old) const { return moved_.at(old).width; }

  /// The width that the operands of a node call for, if its op has no say.
  Width inherited_width(const Node& node) const {
    const auto* pointwise = node.as<Pointwise>();
    const bool clips = pointwise && (pointwise->fn == Fn::Min || pointwise->fn == Fn::Max);
    Width widest = Width::Narrow;
    bool activation = false;
    for (const Value input : node.inputs) {
      auto [value, width] = moved_.at(input);
      if (!is_under_policy(b_.dtype(value)) || is_exact_in_storage(value)) continue;
      if (clips && b_.is_constant(value)) width = Width::Declared;  // a huge bound is never reached
      widest = std::max(widest, width);
      activation |= width != Width::Declared;
    }
    if (!activation) return Width::Declared;
    if (widest == Width::Narrow || widest >= Width::Fp32) return widest;
    return pointwise || node.op.is_view() ? Width::Fp32InKernel : Width::Narrow;
  }

  /// The width in which the node does its work.
  Width width_for(int index) {
    const Node& node = old_.nodes[index];
    if (const auto* constant = node.as<Constant>()) {
      return overflows(constant->value, storage_) ? Width::OutOfRange : Width::Declared;
    }
    if (node.inputs.empty()) return Width::Declared;
    const bool kept = is_kept(node);
    if (scale_work_[index]) return Width::Fp32;
    if (node.as<Dequantize>()) return kept ? Width::Fp32 : Width::Fp32InKernel;
    // The rest of a spectrogram front end inherits its width from its products and norms.
    const bool needs_fp32 = kept || spectral_[index];
    if (node.op.numerics() == Numerics::Multiplies) return needs_fp32 ? Width::Fp32 : Width::Narrow;
    if (const auto* softmax = node.as<Softmax>()) {
      return kept || softmax->log ? Width::Fp32 : Width::Fp32InKernel;
    }
    if (node.as<Norm>()) {
      if (needs_fp32) return Width::Fp32;
      return width_of(node.input(0)) == Width::Narrow ? Width::Narrow : Width::Fp32InKernel;
    }
    if (moves_into_products_[index] && !kept && !node.op.is_view() &&
        inherited_width(node) == Width::Fp32) {
      return Width::Narrow;
    }
    const auto* pointwise = node.as<Pointwise>();
    const bool squares = pointwise && pointwise->fn == Fn::Mul && node.input(0) == node.input(1);
    const bool grows = squares || node.op.numerics() == Numerics::Accumulates;
    return std::max(inherited_width(node), kept || grows ? Width::Fp32 : Width::Narrow);
  }

  /// What the model gives in the storage type already is not converted.
  DType type_for(const Node& node, Width width) const {
    if (width != Width::Declared) return width == Width::Narrow ? storage_ : DType::F32;
    const auto differs = [&](const TensorType& type) {
      return is_under_policy(type.dtype) && type.dtype != storage_;
    };
    const bool is_stored = std::ranges::none_of(node.types, differs) &&
                           std::ranges::none_of(old_.types(node.inputs), differs);
    return is_stored ? storage_ : DType::F32;
  }

  /// A product whose bias or residual is beyond the 16-bit range adds it afterwards, in FP32.
  /// Returns nothing for any other node.
  std::optional<Value> with_wide_epilogue(int index) {
    const Node& node = old_.nodes[index];
    const auto* conv = node.as<Conv>();
    const auto* matmul = node.as<MatMul>();
    const auto is_out_of_range = [&](Value input) { return width_of(input) == Width::OutOfRange; };
    if ((!conv && !matmul) ||
        std::none_of(node.inputs.begin() + 2, node.inputs.end(), is_out_of_range)) {
      return std::nullopt;
    }
    const DType narrow = type_for(node, width_for(index));
    Values inputs;
    for (const Value input : node.inputs) {
      inputs.push_back(b_.cast(moved_.at(input).value, inputs.size() < 2 ? narrow : DType::F32));
    }
    const Op bare = conv ? Op(Conv{conv->window, conv->groups}) : Op(MatMul{});
    const Value product = b_.widen(b_.emit(bare, {inputs[0], inputs[1]}));
    return conv ? spell_epilogue(b_, product, conv->epilogue, inputs, 1)
                : spell_epilogue(b_, product, matmul->epilogue, inputs, b_.rank(product) - 1);
  }

  /// An 8-bit product's float result is narrowed, but not its scale or its bare sums.
  Recast quantized_product(int index) {
    const Node& node = old_.nodes[index];
    Epilogue epilogue = *epilogue_of(node.op);
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(as_declared(input));
    b_.set_origin(node.origin);
    const bool is_wide =
        is_kept(node) || spectral_[index] ||
        (epilogue.residual && width_of(node.input(epilogue.residual_input())) == Width::OutOfRange);
    if (!epilogue.scaled_to || !is_under_policy(*epilogue.scaled_to)) {
      return settle(b_.emit(node.op, inputs), Width::Fp32, {index});
    }
    epilogue.scaled_to = is_wide ? DType::F32 : storage_;
    // cuBLASLt wants FP8's bias narrow. That of integers may hold a large correction.
    if (const size_t i = Epilogue::bias_input(); epilogue.bias && is_float(b_.dtype(inputs[0]))) {
      inputs[i] = b_.cast(inputs[i], *epilogue.scaled_to);
    }
    if (const size_t i = epilogue.residual_input(); epilogue.residual) {
      inputs[i] = b_.cast(moved_.at(node.input(i)).value, *epilogue.scaled_to);
    }
    return {b_.emit(with_epilogue(node.op, epilogue), inputs),
            is_wide ? Width::Fp32 : Width::Narrow};
  }

  void visit(int index) {
    const Node& node = old_.nodes[index];
    b_.set_origin(node.origin);
    if (is_quantized_product(old_, node)) {
      moved_[{index}] = quantized_product(index);
      return;
    }
    if (const std::optional<Value> sum = with_wide_epilogue(index)) {
      moved_[{index}] = {*sum, Width::OutOfRange};
      return;
    }
    const Width width = width_for(index);
    const auto* pointwise = node.as<Pointwise>();
    // A value that is rounded to 8 bits is not rounded to 16 first.
    const bool converts = node.as<Quantize>() || node.as<Dequantize>() ||
                          (pointwise && pointwise->fn == Fn::Saturate);
    const DType dtype = converts ? DType::F32 : type_for(node, width);
    Values inputs;
    for (const Value input : node.inputs) {
      const Value value = moved_.at(input).value;
      const bool stays_wide = (node.as<Norm>() && !inputs.empty()) ||
                              (node.as<Attention>() && inputs.size() == Attention::kBiasInput);
      const DType wanted = stays_wide ? DType::F32 : dtype;
      inputs.push_back(is_under_policy(b_.dtype(value)) ? b_.cast(value, wanted) : value);
    }
    const bool casts = pointwise && pointwise->fn == Fn::Cast && is_under_policy(pointwise->to);
    const Values results = b_.emit_all(casts ? Op(Pointwise{Fn::Cast, dtype}) : node.op, inputs);
    for (int i = 0; i < std::ssize(results); ++i) {
      // Further results are statistics.
      const bool is_statistic = i > 0 && b_.dtype(results[i]) == DType::F32;
      moved_[{index, i}] = settle(results[i], is_statistic ? Width::Fp32 : width, {index, i});
    }
  }

  Recast settle(Value value, Width width, Value old) {
    if (!is_under_policy(b_.dtype(value))) return {value};
    if (width == Width::Fp32InKernel && uses_.at(old) > 1) width = Width::Narrow;
    return {b_.cast(value, type_for(old_.producer(old), width)), width};
  }

  const Graph& old_;
  ValueMap<int> uses_;
  DType storage_;
  std::vector<bool> scale_work_;
  std::vector<bool> spectral_;
  std::vector<bool> moves_into_products_;
  std::optional<Pattern> kept_;
  bool kept_any_ = false;
  Builder b_;
  ValueMap<Recast> moved_;
};

}  // namespace

Tf32Policy::Tf32Policy(const CompileOptions& options)
    : is_on_(options.precision == Precision::Tf32 && options.tensor_ops) {
  if (is_on_ && !options.keep_fp32.empty()) kept_.emplace(options.keep_fp32);
}

bool Tf32Policy::allows(const Origin& origin) const {
  return is_on_ && !(kept_ && is_named_by(*kept_, origin));
}

void apply_precision(Graph& graph, DType storage, const std::string& keep_fp32) {
  graph = CastInsertion(graph, storage, keep_fp32).run();
}

}  // namespace netlap
