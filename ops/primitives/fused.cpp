#include "ops/primitives/fused.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "ops/primitives/movement.h"
#include "ops/primitives/reduce.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

std::string describe(const Step& step) {
  const std::string_view dtype = name_of(step.dtype);
  if (step.kind == Step::Kind::Load)
    return fmt::format("{} {} {}", dtype, step.counts ? "count" : "load", step.operand);
  if (step.kind == Step::Kind::Literal) return fmt::format("{} {:#x}", dtype, step.bits);
  if (step.kind == Step::Kind::RowSum) return fmt::format("{} row sum %{}", dtype, step.args[0]);
  std::string text = fmt::format("{} {}{}", dtype, step.kind == Step::Kind::Reduce ? "reduce " : "",
                                 info_of(step.fn).name);
  for (const int arg : step.args) text += arg < 0 ? "" : fmt::format(" %{}", arg);
  return text;
}

std::string_view reduction_name(Fn combine) {
  if (combine == Fn::Add) return "sum";
  if (combine == Fn::Mul) return "product";
  return combine == Fn::Max ? "maximum" : "minimum";
}

}  // namespace

Step Step::renumbered(const std::vector<int>& numbers) const {
  Step step = *this;
  for (int& arg : step.args) arg = arg < 0 ? arg : numbers[arg];
  return step;
}

Step Step::literal(const Tensor& scalar) {
  const Tensor wide = scalar.cast(widened(scalar.dtype()));
  Step step{.kind = Kind::Literal, .dtype = scalar.dtype()};
  std::memcpy(&step.bits, wide.data(), size_of(wide.dtype()));
  return step;
}

Fused Fused::of(const Op& op, Types inputs) {
  const TensorType result = op.infer(inputs).front();
  Fused fused{.shape = result.shape};
  Step last{.kind = Step::Kind::Apply, .dtype = result.dtype};
  for (int i = 0; i < std::ssize(inputs); ++i) {
    fused.steps.push_back({.dtype = inputs[i].dtype, .operand = i});
    fused.paddings.emplace_back();
    last.args[i] = i;
  }
  if (const auto* pointwise = op.as<Pointwise>()) {
    last.fn = pointwise->fn;
    fused.steps.push_back(last);
  } else if (const auto* reduce = op.as<Reduce>()) {
    fused.shape = inputs[0].shape;
    fused.axes = reduce->axes;
    last.kind = Step::Kind::Reduce;
    last.fn = reduce->combine;
    fused.steps.push_back(last);
  } else if (const auto* pad = op.as<Pad>()) {
    for (int64_t axis = 0; axis < result.rank(); ++axis) {
      fused.paddings[0].push_back({pad->starts[axis], pad->steps[axis], inputs[0].shape[axis]});
    }
  }
  fused.results = {static_cast<int>(fused.steps.size()) - 1};
  return fused;
}

TensorType Fused::infer(Types /*inputs*/) const { fail("a fused kernel cannot be a graph node"); }

std::string Fused::attributes() const {
  const auto show = [](const std::vector<Padding>& padding) {
    return join(padding, ",",
                [](const Padding& p) { return fmt::format("{}:{}:{}", p.start, p.step, p.size); });
  };
  return fmt::format("shape={} axes={} steps=[{}] results=[{}] paddings=[{}]{}", to_string(shape),
                     to_string(axes), join(steps, "; ", describe), join(results, ","),
                     join(paddings, "; ", show),
                     packed.empty() ? "" : fmt::format(" packed=[{}]", join(packed, ",")));
}

bool Fused::is_packed(size_t operand) const {
  return std::ranges::find(packed, operand) != packed.end();
}

bool Fused::counts(size_t input) const {
  return std::ranges::any_of(
      steps, [&](const Step& step) { return step.counts && std::cmp_equal(step.operand, input); });
}

bool Fused::has_row_sums() const {
  return std::ranges::count(steps, Step::Kind::RowSum, &Step::kind) > 0;
}

double Fused::flops(Types /*inputs*/, Types /*outputs*/) const {
  const auto computes = [](const Step& step) {
    return step.args[0] >= 0 && step.fn != Fn::Cast && is_float(step.dtype);
  };
  return static_cast<double>(element_count(shape)) *
         static_cast<double>(std::ranges::count_if(steps, computes));
}

std::string Fused::summary() const {
  std::vector<std::string_view> names;
  if (std::ranges::any_of(paddings, [](const auto& padding) { return !padding.empty(); })) {
    names.emplace_back("pad");
  }
  for (const Step& step : steps) {
    if (step.args[0] < 0) continue;
    const std::string_view name =
        step.kind == Step::Kind::Apply ? info_of(step.fn).name : reduction_name(step.fn);
    if (std::ranges::find(names, name) == names.end()) names.push_back(name);
  }
  if (names.size() > 2) std::erase(names, "cast");
  return join(names, " ");
}

std::vector<int> Fused::passes_before() const {
  std::vector<int> passes;
  for (const Step& step : steps) {
    int latest = 0;
    for (const int arg : step.args) latest = arg < 0 ? latest : std::max(latest, passes[arg]);
    passes.push_back(latest + (step.kind == Step::Kind::Reduce ? 1 : 0));
  }
  return passes;
}

std::vector<bool> Fused::needed_for(const std::vector<int>& roots) const {
  std::vector<bool> needed(steps.size());
  for (const int root : roots) needed[root] = true;
  for (int64_t i = std::ssize(steps) - 1; i >= 0; --i) {
    if (!needed[i] || steps[i].kind == Step::Kind::Reduce) continue;
    for (const int arg : steps[i].args) {
      if (arg >= 0) needed[arg] = true;
    }
  }
  return needed;
}

bool is_fusible(const Op& op) {
  return op.as<Pointwise>() || op.as<Reduce>() || op.as<Pad>() || op.as<Copy>();
}

}  // namespace netlap
