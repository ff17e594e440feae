#include "models/builtin/single_layer.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "graph/prepare.h"
#include "models/onnx/tensor_proto.h"
#include "models/onnx/writer.h"
#include "runtime/base/text.h"
#include "runtime/tensor/random.h"

namespace netlap {
namespace {

constexpr int kOpset = 22;  // the first whose Conv takes bf16
constexpr size_t kPrefixLength = 5;

/// The parsed form of "conv:c=64,kernel=3x1".
class Sizes {
 public:
  explicit Sizes(std::string model) : model_(std::move(model)) {
    std::string_view rest = std::string_view(model_).substr(kPrefixLength);
    while (!rest.empty()) {
      const std::string_view item = rest.substr(0, rest.find(','));
      rest.remove_prefix(std::min(item.size() + 1, rest.size()));
      const std::string name(item.substr(0, item.find('=')));
      if (!is_known(name) || name.size() == item.size()) {
        fail("{}: expected NAME=SIZE for one of {}; found \"{}\"", model_, join(names(), ", "),
             item);
      }
      if (!sizes_.emplace(name, parse(name, item.substr(name.size() + 1))).second) {
        fail("{}: {} is given twice", model_, name);
      }
    }
  }

  bool is_conv() const { return model_.starts_with("conv:"); }
  bool is_known(const std::string& name) const { return std::ranges::count(names(), name) > 0; }
  bool has(const std::string& name) const { return sizes_.contains(name); }

  /// One value for each of `count` axes.
  Shape each(const std::string& name, size_t count, std::optional<int64_t> fallback = {}) const {
    if (!has(name) && !fallback) {
      fail("{}: {} is missing, as in {}", model_, name,
           is_conv() ? "conv:c=64,k=64,h=56,w=56,kernel=3" : "gemm:m=512,n=512,k=512");
    }
    Shape values = has(name) ? sizes_.at(name) : Shape{*fallback};
    if (values.size() == 1) values.resize(count, values[0]);
    if (values.size() != count) fail("{}: {} needs {} value(s)", model_, name, count);
    return values;
  }

  int64_t one(const std::string& name, std::optional<int64_t> fallback = {}) const {
    return each(name, 1, fallback)[0];
  }

  std::string text_with(const std::string& name, int64_t value) {
    sizes_[name] = {value};
    return model_.substr(0, kPrefixLength) + join(sizes_, ",", [](const auto& size) {
             return size.first + '=' + join(size.second, "x");
           });
  }

 private:
  std::vector<std::string_view> names() const {
    if (!is_conv()) return {"m", "n", "k"};
    return {"n", "c", "k", "d", "h", "w", "kernel", "stride", "pad", "dilation", "groups"};
  }

  Shape parse(const std::string& name, std::string_view text) const {
    const bool is_extent = name.size() == 1;  // the others get multiplied, so could overflow
    const int64_t least = name == "pad" ? 0 : 1;
    const int64_t most = int64_t{1} << (is_extent ? 40 : 24);
    Shape values;
    for (size_t at = 0; at <= text.size(); ++at) {
      const auto [end, error] =
          std::from_chars(text.data() + at, text.data() + text.size(), values.emplace_back());
      at = end - text.data();
      if (error != std::errc{} || values.back() < least || values.back() > most ||
          (at < text.size() && text[at] != 'x')) {
        fail("{}: {} must be a whole number from {} to {}, not \"{}\"", model_, name, least, most,
             text);
      }
    }
    return values;
  }

  std::string model_;
  std::map<std::string, Shape> sizes_;
};

/// Scaled so that the output has the magnitude of the input. Axis 0 is the output channel.
std::string weight(onnx::Writer& writer, const Shape& shape, const NetworkOptions& options) {
  const DType dtype = storage_of(options.precision);
  const int64_t taps = element_count(shape) / shape[0];
  const double bound = std::sqrt(3 / static_cast<double>(taps));
  const DType stored = options.training ? DType::F32 : dtype;
  const std::string name =
      writer.initializer("weight", random_uniform({stored, shape}, options.seed, -bound, bound));
  if (stored == dtype) return name;
  return writer.node("Cast", "/weight/Cast", {name}, {{"to", int64_t{onnx::code_of(dtype)}}});
}

Network gemm(const std::string& model, const Sizes& sizes, const NetworkOptions& options) {
  const DType dtype = storage_of(options.precision);
  const int64_t m = sizes.one("m");
  const int64_t n = sizes.one("n");
  const int64_t k = sizes.one("k");
  element_count({m, n});  // throws before the weight is made
  onnx::Writer writer(model, kOpset);
  const std::string x = writer.input({"x", dtype, {{{m}, {k}}}});
  const std::string y = writer.node("Gemm", "/gemm/Gemm", {x, weight(writer, {n, k}, options)},
                                    {{"transB", int64_t{1}}});
  writer.output(y, {"y", dtype, {{{m}, {n}}}});
  return std::move(writer).finish();
}

/// Unless `pad` is given, the padding is "same": at a stride of 1 the output has the input's size.
onnx::Attributes window_of(const Sizes& sizes, const Shape& kernel) {
  const size_t rank = kernel.size();
  const Shape dilations = sizes.each("dilation", rank, 1);
  const Shape stated = sizes.each("pad", rank, 0);
  Shape pads(2 * rank);
  for (size_t i = 0; i < rank; ++i) {
    const int64_t total = sizes.has("pad") ? 2 * stated[i] : dilations[i] * (kernel[i] - 1);
    pads[i] = total / 2;
    pads[rank + i] = total - total / 2;
  }
  return {{"strides", sizes.each("stride", rank, 1)},
          {"dilations", dilations},
          {"pads", pads},
          {"group", sizes.one("groups", 1)}};
}

Network conv(const std::string& model, const Sizes& sizes, const NetworkOptions& options) {
  const int64_t c = sizes.one("c");
  const int64_t k = sizes.one("k");
  const int64_t groups = sizes.one("groups", 1);
  if (c % groups != 0 || k % groups != 0) fail("{}: groups must divide both c and k", model);
  std::vector<Dimension> axes = {{std::nullopt, "batch"}, {c}};
  if (sizes.has("n")) axes[0] = {sizes.one("n")};
  if (sizes.has("d")) axes.push_back({sizes.one("d")});
  if (sizes.has("d") || sizes.has("h")) axes.push_back({sizes.one("h")});
  axes.push_back({sizes.one("w")});
  const Shape kernel = sizes.each("kernel", axes.size() - 2);
  Shape filters = {k, c / groups};
  filters.insert(filters.end(), kernel.begin(), kernel.end());

  const DType dtype = storage_of(options.precision);
  const bool transposed = options.layout != ConvLayout::Nchw;
  const Axes order = channels_last(std::ssize(axes));
  if (transposed) std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  onnx::Writer writer(model, kOpset);
  std::string x = writer.input({"x", dtype, axes});
  if (transposed) x = writer.node("Transpose", "/x/Transpose", {x}, {{"perm", inverse(order)}});
  x = writer.node("Conv", "/conv/Conv", {x, weight(writer, filters, options)},
                  window_of(sizes, kernel));
  if (transposed) x = writer.node("Transpose", "/y/Transpose", {x}, {{"perm", order}});
  writer.output(x, {"y", dtype, std::vector<Dimension>(axes.size())});
  return std::move(writer).finish();
}

}  // namespace

bool is_single_layer(const std::string& model) {
  return model.starts_with("conv:") || model.starts_with("gemm:");
}

Network single_layer(const std::string& model, const NetworkOptions& options) {
  const Sizes sizes(model);
  return sizes.is_conv() ? conv(model, sizes, options) : gemm(model, sizes, options);
}

std::string with_rounded_channels(const std::string& model, int64_t multiple) {
  Sizes sizes(model);
  const int64_t groups = sizes.one("groups", 1);
  std::string rounded = model;
  for (const char* name : {sizes.is_conv() ? "c" : "n", "k"}) {
    const int64_t size = sizes.one(name) / groups;
    if (size > 4) rounded = sizes.text_with(name, groups * round_up(size, multiple));
  }
  return rounded;
}

std::optional<std::string> with_layer_size(const std::string& model, const std::string& name,
                                           int64_t value) {
  if (!is_single_layer(model)) return std::nullopt;
  Sizes sizes(model);
  if (!sizes.is_known(name)) return std::nullopt;
  return sizes.text_with(name, value);
}

}  // namespace netlap
