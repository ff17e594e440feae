#include "ops/cuda/codegen/code.h"

#include <algorithm>
#include <numeric>

#include "ops/primitives/fused.h"

namespace netlap::cuda {

void Code::declare_index_types(const Call& call, int64_t largest_count) {
  for (const std::vector<View>* views : {&call.inputs, &call.outputs}) {
    for (const View& view : *views) {
      largest_count = std::max({largest_count, view.count(), view.end() - view.first()});
    }
  }
  // The margin is for surplus threads, and for positions in the padding.
  const int bits = largest_count < int64_t{1} << 30 ? 32 : 64;
  line("using Index = i{0}; using Count = u{0};", bits);
}

void Code::declare_constants(std::string_view name, const Constants& constants) {
  line("struct {} {{ enum : int {{ {} }}; }};", name,
       join(constants, ", ", [](const auto& constant) {
         return fmt::format("{} = {}", constant.first, constant.second);
       }));
}

void Code::declare_coordinates(const std::string& flat, const std::vector<std::string>& names,
                               const Shape& sizes) {
  const int64_t total = element_count(sizes);
  int64_t inside = 1;
  for (int64_t i = std::ssize(sizes) - 1; i >= 0; inside *= sizes[i--]) {
    std::string value = sizes[i] == 1 ? "0" : fmt::format("Count({})", flat);
    if (sizes[i] > 1 && inside > 1) value += fmt::format(" / {}U", inside);
    if (sizes[i] > 1 && inside * sizes[i] < total) value += fmt::format(" % {}U", sizes[i]);
    line("const Index {} = {};", names[i], value);
  }
}

std::vector<std::string> numbered(std::string_view prefix, int64_t count) {
  std::vector<std::string> names;
  for (int64_t i = 0; i < count; ++i) names.push_back(fmt::format("{}{}", prefix, i));
  return names;
}

std::string unrolled(std::string_view index, int64_t count) {
  return fmt::format("UNROLL for (int {0} = 0; {0} < {1}; ++{0})", index, count);
}

std::string offset_text(const std::vector<std::string>& coordinates, const Shape& strides) {
  std::vector<std::string> terms;
  for (size_t i = 0; i < strides.size(); ++i) {
    if (strides[i] == 1) terms.push_back(coordinates[i]);
    if (strides[i] > 1 || strides[i] < 0) {
      terms.push_back(fmt::format("{} * {}", coordinates[i], strides[i]));
    }
  }
  return terms.empty() ? "0" : join(terms, " + ");
}

std::string literal_text(const Tensor& scalar) {
  return fmt::format("from_bits<{}>({:#x}ULL)", name_of(widened(scalar.dtype())),
                     Step::literal(scalar).bits);
}

std::string float_text(double value) { return literal_text(Tensor::full({DType::F32, {}}, value)); }

std::string strided_text(const std::string& pointer, const View& view) {
  return fmt::format("{{{}, {{{}}}}}", pointer, join(view.strides, ", "));
}

std::string combiner_text(Fn fn) {
  return fmt::format("[](auto a, auto b) {{ return scalar::{}(a, b); }}", info_of(fn).name);
}

int64_t vector_alignment(const View& view, int64_t axis, int64_t most) {
  if (view.strides[axis] != 1) return 1;
  int64_t aligned = std::gcd(most, view.alignment() / size_of(view.dtype));
  for (int64_t i = 0; i < view.rank(); ++i) {
    if (i != axis) aligned = std::gcd(aligned, view.strides[i]);
  }
  return aligned;
}

int64_t spread_over_threads(Code& code, const View& view, int64_t axis, int64_t width,
                            int threads) {
  Shape sizes = view.shape;
  std::vector<std::string> all = numbered("c", view.rank());
  if (width > 1) {
    sizes[axis] /= width;
    all[axis] = "vector";
  }
  const Axes order = view.order();
  std::vector<std::string> names;
  for (const int64_t i : order) names.push_back(all[i]);
  code.line("const Index flat = Index(blockIdx.x) * {} + threadIdx.x;", threads);
  code.line("if (flat >= {}) return;", element_count(sizes));
  code.declare_coordinates("flat", names, permuted(sizes, order));
  if (width > 1) code.line("const Index c{} = vector * {};", axis, width);
  return ceil_div(element_count(sizes), threads);
}

}  // namespace netlap::cuda
