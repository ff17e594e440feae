#include "graph/passes/find_spectral_work.h"

#include <algorithm>

#include "graph/ir/builder.h"
#include "graph/ir/leaves.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/norm.h"

namespace netlap {
namespace {

/// How far along a front end a value could be.
enum class Stage : uint8_t {
  Fixed,    ///< independent of the model's inputs
  Raw,      ///< made from the inputs by anything but a product: a waveform, a window, a mask
  Linear,   ///< a linear function of that, such as a complex spectrum
  Power,    ///< squares or magnitudes of anything, and their sums
  Bands,    ///< a product of a Power with a filter bank
  Floored,  ///< Linear or Bands after a clamp or a ReLU: it may still go into a logarithm
  Other,    ///< an ordinary activation
};

/// The epilogue of an op that is linear in each of its first two operands; nothing for other ops.
std::optional<Epilogue> product_epilogue(const Node& node) {
  if (const auto* conv = node.as<Conv>()) return conv->epilogue;
  if (const auto* matmul = node.as<MatMul>()) return matmul->epilogue;
  return node.as<ConvGradInput>() ? std::optional(Epilogue{}) : std::nullopt;
}

std::optional<Fn> function_of(const Node& node) {
  const auto* op = node.as<Pointwise>();
  return op ? std::optional(op->fn) : std::nullopt;
}

bool is_power(Stage stage) { return stage == Stage::Power || stage == Stage::Bands; }

/// The stage of a sum or a concatenation. Fixed and Raw operands are offsets, such as dither.
Stage joined(Stage a, Stage b) {
  const auto [early, late] = std::minmax(a, b);
  return early <= Stage::Raw || early == late || (is_power(early) && is_power(late)) ? late
                                                                                     : Stage::Other;
}

Stage floored(Stage stage) {
  return stage == Stage::Linear || stage == Stage::Bands ? Stage::Floored : stage;
}

class Finder {
 public:
  explicit Finder(const Graph& graph) : graph_(graph), constants_(graph) {
    std::vector<bool> follows_product;
    for (const Node& node : graph.nodes) {
      from_floats_.push_back(node.as<Input>() ? is_float(node.types[0].dtype)
                                              : std::ranges::any_of(node.inputs, [&](Value x) {
                                                  return from_floats_[x.node];
                                                }));
      const Stage found = stage_of(node);
      const bool follows =
          node.op.numerics() == Numerics::Multiplies ||
          std::ranges::any_of(node.inputs, [&](Value x) { return follows_product[x.node]; });
      follows_product.push_back(follows && found != Stage::Fixed);
      from_spectrum_.push_back(is_power(found) && std::ranges::any_of(node.inputs, [&](Value x) {
                                 return stage(x) == Stage::Linear || from_spectrum_[x.node];
                               }));
      int64_t spectrum = found == Stage::Linear ? element_count(node.types[0].shape) : 0;
      for (const Value x : node.inputs) {
        if (found == Stage::Power) spectrum = std::max(spectrum, spectrum_sizes_[x.node]);
      }
      spectrum_sizes_.push_back(spectrum);
      stages_.push_back(found == Stage::Other && !follows ? Stage::Raw : found);
    }
  }

  /// Walks back from each logarithm and root, as far as the stages are a front end's.
  std::vector<bool> run() const {
    std::vector<bool> marked(graph_.size());
    std::vector<bool> only_divides(graph_.size(), true);
    for (const Value root : graph_.roots()) {
      only_divides[root.node] = false;
      // Whoever runs the model will take the logarithm of this.
      marked[root.node] = stage(root) == Stage::Bands && from_spectrum_[root.node];
    }
    for (int i = graph_.size() - 1; i >= 0; --i) {
      const Node& node = graph_.nodes[i];
      const bool compresses =
          is_logarithm(node) || (is_root(node) && !only_divides[i]) || is_root_of_each_bin(node);
      for (size_t k = 0; k < node.inputs.size(); ++k) {
        const Value x = node.input(k);
        const bool divides =
            (function_of(node) == Fn::Div && k == 1) || (only_divides[i] && only_adjusts(node, x));
        // A comparison, such as a guard against zero, does not count as a use.
        if (!divides && is_float(node.types[0].dtype)) only_divides[x.node] = false;
        if (stage(x) == Stage::Fixed || stage(x) == Stage::Other) continue;
        // The square of a ReLU's result is a statistic of a layer, not a spectrum.
        const bool continues = stage(x) != Stage::Floored || stages_[i] == Stage::Floored;
        if (compresses || (marked[i] && continues)) marked[x.node] = true;
      }
    }
    return marked;
  }

 private:
  /// Conditions and indices have no say in what a node's result is.
  Stage stage(Value value) const {
    const Stage own = stages_[value.node];
    return is_float(graph_.type(value).dtype) ? own : std::min(own, Stage::Raw);
  }

  Stage joined_stage(std::span<const Value> values, Stage start = Stage::Fixed) const {
    for (const Value value : values) start = joined(start, stage(value));
    return start;
  }

  static bool is_logarithm(const Node& node) {
    return function_of(node) == Fn::Log || function_of(node) == Fn::Log1p;
  }

  /// An exponent that is not a plain number is a learned compression, as in PCEN.
  double exponent_of(const Node& power) const {
    return constants_.scalar_value(power.input(1)).value_or(0.5);
  }

  bool is_root(const Node& node) const {
    if (function_of(node) != Fn::Pow) return function_of(node) == Fn::Sqrt;
    return exponent_of(node) > 0 && exponent_of(node) < 1;
  }

  /// A norm's power is summed over many elements, and a frequency's over two at most. Dividing a
  /// spectrum by a root of the latter, to whiten or to compress it, magnifies the quiet
  /// frequencies.
  bool is_root_of_each_bin(const Node& node) const {
    const bool is_inverse = function_of(node) == Fn::Pow && exponent_of(node) < 0;
    if (!is_root(node) && !is_inverse) return false;
    const Value power = node.input(0);
    const int64_t spectrum = spectrum_sizes_[power.node];
    return stage(power) == Stage::Power && spectrum > 0 &&
           spectrum <= 2 * element_count(graph_.type(power).shape);
  }

  /// Whether the node is `x` in another shape, or with constants applied, as a norm's epsilon is.
  bool only_adjusts(const Node& node, Value x) const {
    return (node.op.is_view() || node.as<Pointwise>()) &&
           std::ranges::all_of(node.inputs, [&](Value other) {
             return other == x || stage(other) == Stage::Fixed ||
                    !is_float(graph_.type(other).dtype);
           });
  }

  Stage stage_of(const Node& node) const {
    if (node.inputs.empty()) return node.as<Input>() ? Stage::Raw : Stage::Fixed;
    const Stage all = joined_stage(node.inputs);
    if (all == Stage::Fixed) return Stage::Fixed;
    if (const std::optional<Fn> fn = function_of(node)) return pointwise_stage(node, *fn, all);
    if (const std::optional<Epilogue> epilogue = product_epilogue(node)) {
      return product_stage(node, *epilogue);
    }
    if (node.as<Norm>()) return all <= Stage::Linear ? all : Stage::Other;
    // What is left moves, pools or sums its operands, unless it is a layer of its own.
    return node.op.numerics() == Numerics::Multiplies || node.as<Softmax>() ? Stage::Other : all;
  }

  Stage product_stage(const Node& node, const Epilogue& epilogue) const {
    const Stage filter = std::min(stage(node.input(0)), stage(node.input(1)));
    const Stage signal = std::max(stage(node.input(0)), stage(node.input(1)));
    if (filter > Stage::Raw || signal >= Stage::Floored) return Stage::Other;
    const Stage sum = joined_stage(std::span(node.inputs).subspan(2),
                                   is_power(signal) ? Stage::Bands : Stage::Linear);
    if (!epilogue.activation) return sum;
    return epilogue.activation == Fn::Relu ? floored(sum) : Stage::Other;
  }

  Stage pointwise_stage(const Node& node, Fn fn, Stage all) const {
    const Stage first = stage(node.input(0));
    const Stage last = stage(node.inputs.back());
    const auto [early, late] = std::minmax(first, last);
    switch (fn) {
      case Fn::Cast:
      case Fn::Neg:
      case Fn::Add:
      case Fn::Sub: return all;
      case Fn::Min:
      case Fn::Max:
      case Fn::Relu: return floored(all);
      // A mask made from lengths, as for the padding of a capacity, is no clamp.
      case Fn::Where: return from_floats_[node.input(0).node] ? floored(all) : all;
      case Fn::Abs: return Stage::Power;
      case Fn::Sqrt: return is_power(first) ? first : Stage::Other;
      case Fn::Pow:
        if (exponent_of(node) > 1) return Stage::Power;
        return is_power(first) && exponent_of(node) > 0 ? first : Stage::Other;
      case Fn::Mul:
        if (node.input(0) == node.input(1)) return Stage::Power;
        if (early <= Stage::Raw) return late;
        if (late == Stage::Linear) return Stage::Power;  // a spectrum times its conjugate
        return is_power(early) ? early : Stage::Other;   // a power times a gain or a mask
      case Fn::Div:
        if (last <= Stage::Raw) return late;
        return first > Stage::Raw && is_power(last) ? first : Stage::Other;  // gain control
      default: return Stage::Other;
    }
  }

  const Graph& graph_;
  Builder constants_;
  // By node.
  std::vector<Stage> stages_;
  std::vector<bool> from_floats_;    ///< it depends on an input of floats
  std::vector<bool> from_spectrum_;  ///< it is the power, or the bands, of something Linear
  /// The elements of a Linear value, or of the one that a Power was made from; 0 for the others.
  std::vector<int64_t> spectrum_sizes_;
};

}  // namespace

std::vector<bool> find_spectral_work(const Graph& graph) { return Finder(graph).run(); }

}  // namespace netlap
