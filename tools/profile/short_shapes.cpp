#include "tools/profile/short_shapes.h"

#include <algorithm>

#include "runtime/base/text.h"

namespace netlap {
namespace {

/// Empty for row-major.
std::string layout_word(const View& view) {
  if (view.is_dense(all_axes(view.rank()))) return "";
  if (view.rank() >= 3 && view.rank() <= 5 && view.is_dense(channels_last(view.rank()))) {
    return fmt::format("n{}c", std::string_view("dhw").substr(5 - view.rank()));
  }
  if (view.is_dense()) return view.rank() == 2 ? "transposed" : "permuted";
  return view.distinct_bytes() < view.type().bytes() ? "broadcast" : "strided";
}

}  // namespace

std::string short_shapes(const OpRecord& op) {
  // Show a product's first two operands, and any other op's largest.
  std::vector<View> inputs = op.inputs;
  const bool is_product = op.is_product() && inputs.size() >= 2;
  if (!is_product) {
    std::ranges::stable_sort(inputs, {}, [](const View& view) { return -view.distinct_bytes(); });
  }
  inputs.resize(std::min<size_t>(inputs.size(), is_product ? 2 : 1));

  // The first operand shows its type and layout, and the others only where theirs differ.
  const View* first = nullptr;
  const auto show = [&](const View& view) {
    const bool same_type = first != nullptr && first->dtype == view.dtype;
    std::string text = same_type ? to_string(view.shape) : to_string(view.type());
    std::string layout = layout_word(view);
    if (first != nullptr && first->rank() == view.rank()) {
      if (first->is_dense() && view.is_dense(first->order())) return text;
      if (layout.empty()) layout = view.rank() == 4 ? "nchw" : "row-major";
    }
    if (first == nullptr) first = &view;
    return layout.empty() ? text : text + ' ' + layout;
  };
  std::string text = join(inputs, " * ", show);
  if (!op.outputs.empty()) text += (text.empty() ? "-> " : " -> ") + show(op.outputs[0]);
  return text;
}

}  // namespace netlap
