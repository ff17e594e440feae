#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/tensor/view.h"

namespace netlap {

using Types = std::span<const TensorType>;

/// An op's precision class: how a 16-bit precision policy treats its float operands.
enum class Numerics : uint8_t {
  Multiplies,   ///< the tensor cores' work: operands are narrowed
  Preserves,    ///< results are no larger than operands, so they share their width
  Accumulates,  ///< results could overflow or lose accuracy: operands are widened
};

/// What the passes ask an op, so that none of them keeps a list of op types.
struct Traits {
  /// Its work is multiply-adds in the type of its second input, which tensor cores can do. The
  /// options for tensor cores and TF32 apply to it, and its roofline uses their peak rate.
  bool uses_tensor_cores = false;
  /// The tuner times its engines, and the winner is cached and can be saved.
  bool tuned = false;
  /// It may be the first half of a Chained launch.
  bool chainable = false;
  /// It does more than compute its results, as a collective does. It is never removed, folded or
  /// merged with an equal node, and all such ops run in the order of the graph.
  bool has_side_effects = false;
  /// Its first result lies in the memory of this input, which has the same type, so its kernels
  /// write only what changes. The input is copied first if anything else reads it. The tuner cannot
  /// repeat such a launch, so the op must not be `tuned`.
  std::optional<size_t> aliased_input;
  /// Its results need only rows of adjacent elements that start on 16 bytes, so it can write each
  /// into a part of a Concat, whatever the other strides.
  bool writes_strided_rows = false;
};

/// The traits of a convolution or matrix product.
inline constexpr Traits kProductTraits{.uses_tensor_cores = true, .tuned = true, .chainable = true};

/// The strides that an op runs fast on.
struct Layouts {
  /// For each input, the axis order it must be copied to first, or nothing if it is fine as it is.
  std::vector<std::optional<Axes>> copies;
  /// The axis order of each output, outermost first. Outputs are dense, unless the op has the
  /// trait `writes_strided_rows`.
  std::vector<Axes> outputs;
};

/// `order`, unless the view is dense in that order already and aligned for vector loads.
std::optional<Axes> unless_dense(const View& view, const Axes& order);

/// A primitive and its attributes, immutable and cheap to copy. A primitive is a plain struct:
///
///     static constexpr std::string_view kName;
///     TensorType infer(Types inputs) const;       // or a vector of them; throws on a mismatch
///     std::string attributes() const;             // equal texts mean equal ops
///
/// with these where the defaults do not fit:
///
///     std::optional<View> view(const View&) const;       // it moves no data; default: it does
///     Numerics numerics() const;                          // default: Preserves
///     Traits traits() const;                              // default: none
///     double flops(Types inputs, Types outputs) const;    // default: 0
///     Layouts layouts(std::span<const View> inputs, Types outputs) const;
///                                            // default: any strides in, row-major out
class Op {
 public:
  template <class P>
    requires requires { P::kName; }
  Op(P primitive) : model_(std::make_shared<Model<P>>(std::move(primitive))) {}

  std::string_view name() const { return model_->name(); }
  std::string attributes() const { return model_->attributes(); }
  std::vector<TensorType> infer(Types inputs) const { return model_->infer(inputs); }
  bool is_view() const { return model_->is_view(); }
  /// The result of a view op on `source`; nothing if strides cannot express it.
  std::optional<View> view(const View& source) const { return model_->view(source); }
  Numerics numerics() const { return model_->numerics(); }
  Traits traits() const { return model_->traits(); }
  double flops(Types inputs, Types outputs) const { return model_->flops(inputs, outputs); }
  Layouts layouts(std::span<const View> inputs, Types outputs) const {
    return model_->layouts(inputs, outputs);
  }

  /// Null unless the op is a P.
  template <class P>
  const P* as() const {
    return name() == P::kName ? &static_cast<const Model<P>&>(*model_).primitive : nullptr;
  }

 private:
  struct Concept {
    virtual ~Concept() = default;
    virtual std::string_view name() const = 0;
    virtual std::string attributes() const = 0;
    virtual std::vector<TensorType> infer(Types inputs) const = 0;
    virtual bool is_view() const = 0;
    virtual std::optional<View> view(const View& source) const = 0;
    virtual Numerics numerics() const = 0;
    virtual Traits traits() const = 0;
    virtual double flops(Types inputs, Types outputs) const = 0;
    virtual Layouts layouts(std::span<const View> inputs, Types outputs) const = 0;
  };

  static Layouts default_layouts(size_t inputs, Types outputs);

  template <class P>
  struct Model final : Concept {
    explicit Model(P value) : primitive(std::move(value)) {}
    std::string_view name() const override { return P::kName; }
    std::string attributes() const override { return primitive.attributes(); }
    std::vector<TensorType> infer(Types inputs) const override { return {primitive.infer(inputs)}; }
    bool is_view() const override {
      return requires { &P::view; };
    }
    std::optional<View> view([[maybe_unused]] const View& source) const override {
      if constexpr (requires { &P::view; }) return primitive.view(source);
      return std::nullopt;
    }
    Numerics numerics() const override {
      if constexpr (requires { &P::numerics; }) return primitive.numerics();
      return Numerics::Preserves;
    }
    Traits traits() const override {
      if constexpr (requires { &P::traits; }) return primitive.traits();
      return {};
    }
    double flops([[maybe_unused]] Types inputs, [[maybe_unused]] Types outputs) const override {
      if constexpr (requires { &P::flops; }) return primitive.flops(inputs, outputs);
      return 0;
    }
    Layouts layouts(std::span<const View> inputs, Types outputs) const override {
      if constexpr (requires { &P::layouts; }) return primitive.layouts(inputs, outputs);
      return default_layouts(inputs.size(), outputs);
    }

    P primitive;
  };

  std::shared_ptr<const Concept> model_;
};

/// "Conv(strides=[2,2] ...)", or just the name.
std::string to_string(const Op& op);

// Checks for `infer`. Each throws an InputError that says what was expected and what was found.
void expect_inputs(Types inputs, size_t count);
void expect_axis(int64_t axis, const TensorType& type);
/// Ascending, and each an axis of `type`.
void expect_axes(const Axes& axes, const TensorType& type);
void expect_float(const TensorType& type);
void expect_type(std::string_view role, const TensorType& found, const TensorType& expected);

}  // namespace netlap
