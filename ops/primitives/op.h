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

/// How an op's float operands are treated under a 16-bit precision policy.
enum class Numerics : uint8_t {
  Multiplies,   ///< the tensor cores' work: operands are narrowed
  Preserves,    ///< results are no larger than operands, so they share their width
  Accumulates,  ///< results could overflow or lose accuracy: operands are widened
};

/// The strides that an op runs fast on.
struct Layouts {
  /// For each input, the axis order it must be copied to first, or nothing if it is fine as it is.
  std::vector<std::optional<Axes>> copies;
  /// The axis order of each output, outermost first. Outputs are always dense.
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
