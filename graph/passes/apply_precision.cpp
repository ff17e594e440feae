#include "graph/passes/apply_precision.h"

#include <algorithm>

#include "graph/builder.h"
#include "ops/norm.h"
#include "runtime/pattern.h"
#include "runtime/text.h"

namespace netlap {
namespace {

/// What the policy makes of a float value. Of several operands, the last listed here prevails.
enum class Width : uint8_t {
  Narrow,  ///< held in 16 bits
  Given,   ///< FP32 as the model gave it: inputs, weights, and what is made of those alone
  Loose,   ///< FP32 within a chain of pointwise work, and narrowed where it must be stored
  Held,    ///< FP32 until a product or a norm takes it
};

bool is_governed(DType dtype) { return is_float(dtype) && dtype != DType::F64; }

class Recasting {
 public:
  Recasting(const Graph& old, DType storage, const std::string& keep_fp32)
      : old_(old), uses_(count_uses(old)), storage_(storage) {
    if (!keep_fp32.empty()) kept_.emplace(keep_fp32);
  }

  Graph run() && {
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
    const bool kept =
        kept_ && std::ranges::any_of(node.origin.sources(), [&](const Source& s) {
          return kept_->found_in(s.name) || (!s.module.empty() && kept_->found_in(s.module));
        });
    kept_any_ |= kept;
    return kept;
  }

  bool is_exact_in_storage(Value value) const {
    const std::optional<double> number = b_.scalar_value(value);
    return number && Tensor::full({storage_, {}}, *number).to_vector<double>()[0] == *number;
  }

  /// The width in which the node does its work.
  Width width_for(const Node& node) {
    if (node.inputs.empty()) return Width::Given;
    const auto* pointwise = node.as<Pointwise>();
    const bool squares = pointwise && pointwise->fn == Fn::Mul && node.input(0) == node.input(1);
    if (is_kept(node) || squares || node.op.numerics() == Numerics::Accumulates) return Width::Held;
    if (node.op.numerics() == Numerics::Multiplies) return Width::Narrow;
    if (const auto* softmax = node.as<Softmax>()) return softmax->log ? Width::Held : Width::Loose;
    if (node.as<Norm>()) {
      return moved_.at(node.input(0)).width == Width::Narrow ? Width::Narrow : Width::Loose;
    }
    Width widest = Width::Narrow;
    bool activation = false;
    for (const Value input : node.inputs) {
      const auto& [value, width] = moved_.at(input);
      if (!is_governed(b_.dtype(value)) || is_exact_in_storage(value)) continue;
      widest = std::max(widest, width);
      activation |= width != Width::Given;
    }
    if (!activation) return Width::Given;
    if (widest == Width::Narrow || widest == Width::Held) return widest;
    return pointwise || node.op.is_view() ? Width::Loose : Width::Narrow;
  }

  void visit(int index) {
    const Node& node = old_.nodes[index];
    b_.set_origin(node.origin);
    const Width width = width_for(node);
    const DType dtype = width == Width::Narrow ? storage_ : DType::F32;
    Values inputs;
    for (const Value input : node.inputs) {
      const Value value = moved_.at(input).value;
      const DType wanted = node.as<Norm>() && !inputs.empty() ? DType::F32 : dtype;
      inputs.push_back(is_governed(b_.dtype(value)) ? b_.cast(value, wanted) : value);
    }
    const auto* pointwise = node.as<Pointwise>();
    const bool casts = pointwise && pointwise->fn == Fn::Cast && is_governed(pointwise->to);
    const Values results = b_.emit_all(casts ? Op(Pointwise{Fn::Cast, dtype}) : node.op, inputs);
    for (int i = 0; i < std::ssize(results); ++i) {
      // Further results are statistics.
      const bool is_statistic = i > 0 && b_.dtype(results[i]) == DType::F32;
      moved_[{index, i}] = settle(results[i], is_statistic ? Width::Held : width, {index, i});
    }
  }

  Recast settle(Value value, Width width, Value old) {
    if (!is_governed(b_.dtype(value))) return {value};
    if (width == Width::Loose && uses_.at(old) > 1) width = Width::Narrow;
    return {b_.cast(value, width == Width::Narrow ? storage_ : DType::F32), width};
  }

  const Graph& old_;
  ValueMap<int> uses_;
  DType storage_;
  std::optional<Pattern> kept_;
  bool kept_any_ = false;
  Builder b_;
  ValueMap<Recast> moved_;
};

}  // namespace

void apply_precision(Graph& graph, DType storage, const std::string& keep_fp32) {
  graph = Recasting(graph, storage, keep_fp32).run();
}

}  // namespace netlap
