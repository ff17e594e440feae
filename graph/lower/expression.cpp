#include "graph/lower/expression.h"

#include <algorithm>

#include "ops/primitives/views.h"

namespace netlap {
namespace {

template <class T>
int intern(std::vector<T>& items, const T& item) {
  const auto position = std::ranges::find(items, item) - items.begin();
  if (position == std::ssize(items)) items.push_back(item);
  return static_cast<int>(position);
}

}  // namespace

int Expression::add(const Step& step) { return intern(steps, step); }

int Expression::add(const Load& load) {
  return add(Step{.dtype = load.operand.view.dtype, .operand = intern(loads, load)});
}

std::vector<int> Expression::merge(const Expression& other,
                                   const std::function<std::optional<int>(const Load&)>& resolve) {
  std::vector<int> numbers;
  for (const Step& step : other.steps) {
    if (step.kind == Step::Kind::Load) {
      const Load& load = other.loads[step.operand];
      const std::optional<int> known = resolve ? resolve(load) : std::nullopt;
      numbers.push_back(known ? *known : add(load));
    } else {
      numbers.push_back(add(step.renumbered(numbers)));
    }
  }
  return numbers;
}

void Expression::prune(std::vector<int>& results) {
  std::vector<bool> needed(steps.size());
  for (const int result : results) needed[result] = true;
  for (int64_t i = std::ssize(steps) - 1; i >= 0; --i) {
    for (const int arg : steps[i].args) {
      if (needed[i] && arg >= 0) needed[arg] = true;
    }
  }
  Expression kept;
  std::vector<int> numbers(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    if (!needed[i]) continue;
    numbers[i] = steps[i].kind == Step::Kind::Load ? kept.add(loads[steps[i].operand])
                                                   : kept.add(steps[i].renumbered(numbers));
  }
  for (int& result : results) result = numbers[result];
  *this = std::move(kept);
}

bool Expression::look_through(const Op& view) {
  for (Load& load : loads) {
    if (!load.padding.empty()) {
      const auto* transpose = view.as<Transpose>();
      if (!transpose) return false;
      const std::vector<Padding> old = load.padding;
      for (size_t i = 0; i < old.size(); ++i) load.padding[i] = old[transpose->order[i]];
    }
    const std::optional<View> seen = view.view(load.operand.view);
    if (!seen) return false;
    load.operand.view = *seen;
  }
  return true;
}

bool Expression::computes() const {
  return std::ranges::any_of(steps,
                             [](const Step& s) { return s.args[0] >= 0 && s.fn != Fn::Cast; });
}

int64_t Expression::loaded_bytes() const {
  int64_t bytes = 0;
  for (const Load& load : loads) bytes += load.operand.view.distinct_bytes();
  return bytes;
}

}  // namespace netlap
