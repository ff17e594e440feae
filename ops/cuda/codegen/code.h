#pragma once

#include <string>
#include <vector>

#include "ops/launch/call.h"
#include "ops/primitives/pointwise.h"
#include "runtime/base/text.h"
#include "runtime/tensor/tensor.h"

namespace netlap::cuda {

/// Kernel text, a line at a time. A DType's name is its type in kernel code.
class Code {
 public:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_.append(2 * depth_, ' ').append(fmt::format(format, std::forward<Args>(args)...)) += '\n';
  }

  /// A line that opens a block.
  template <class... Args>
  void open(fmt::format_string<Args...> format, Args&&... args) {
    line("{} {{", fmt::format(format, std::forward<Args>(args)...));
    ++depth_;
  }

  void close(size_t blocks = 1) {
    for (size_t i = 0; i < blocks; ++i) {
      --depth_;
      line("}}");
    }
  }

  /// Declares `Index` and `Count`: 32-bit integers, signed and not, unless the call needs 64.
  void declare_index_types(const Call& call, int64_t largest_count = 0);

  using Constants = std::vector<std::pair<std::string_view, int64_t>>;

  /// Declares a struct with these enumerators, for a template's argument.
  void declare_constants(std::string_view name, const Constants& constants);

  /// Declares `names[i]` as the coordinates of the row-major position `flat` within `sizes`.
  void declare_coordinates(const std::string& flat, const std::vector<std::string>& names,
                           const Shape& sizes);

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  size_t depth_ = 0;
};

/// {"c0", "c1", ...}
std::vector<std::string> numbered(std::string_view prefix, int64_t count);

/// The head of an unrolled loop: "UNROLL for (int j = 0; j < 8; ++j)".
std::string unrolled(std::string_view index, int64_t count);

/// "c0 * 64 + c1", or "0".
std::string offset_text(const std::vector<std::string>& coordinates, const Shape& strides);

/// The exact value, of type `widened(scalar.dtype())`.
std::string literal_text(const Tensor& scalar);

/// The nearest FP32 number.
std::string float_text(double value);

/// The initialiser of a `Strided` of strided.cuh.
std::string strided_text(const std::string& pointer, const View& view);

/// A lambda that applies a binary function.
std::string combiner_text(Fn fn);

/// The most elements, up to `most`, whose size every element of `axis` stride 1 is aligned to when
/// it starts a vector. 1 if the axis has another stride.
int64_t vector_alignment(const View& view, int64_t axis, int64_t most);

/// Gives each thread `width` adjacent elements along `axis` of a view, in the order of its memory.
/// Declares their coordinates as c0, c1, ..., lets surplus threads return, and gives the number of
/// blocks of `threads`. `declare_index_types` comes first.
int64_t spread_over_threads(Code& code, const View& view, int64_t axis, int64_t width, int threads);

}  // namespace netlap::cuda
