// A thread takes a few adjacent channels of one position of the result.
#include <numeric>

#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/primitives/pool.h"
#include "ops/primitives/reduce.h"

namespace netlap::cuda {
namespace {

constexpr int kThreads = 256;

int64_t width_for(const Call& call) {
  int64_t width = std::gcd(16 / size_of(call.outputs[0].dtype), call.outputs[0].shape[1]);
  for (const View& view : call.inputs) width = vector_alignment(view, 1, width);
  for (const View& view : call.outputs) width = vector_alignment(view, 1, width);
  return width;
}

/// c0, c1, then `prefix`2, `prefix`3, ...
std::vector<std::string> with_spatial(std::string_view prefix, int64_t rank) {
  std::vector<std::string> names = numbered(prefix, rank);
  names[0] = "c0";
  names[1] = "c1";
  return names;
}

/// Positions are clamped rather than skipped, so that all of a window's loads can be in flight.
void open_window_axis(Code& code, int64_t axis, int64_t trips, bool unroll,
                      const std::string& position, int64_t size) {
  code.open("{0}for (int t{1} = 0; t{1} < {2}; ++t{1})", unroll ? "UNROLL " : "", axis, trips);
  code.line("const Index wanted{} = {};", axis, position);
  code.line("const bool inside{0} = inside{1} && Count(wanted{0}) < {2}U;", axis, axis - 1, size);
  code.line("const Index p{0} = Count(wanted{0}) < {1}U ? wanted{0} : 0;", axis, size);
}

void store(Code& code, int output, const View& view, int64_t width, std::string_view value) {
  code.line("{{ Vector<{0}, {1}> y; {2} y[j] = {0}({3}); store(out{4} + ({5}), y); }}",
            name_of(view.dtype), width, unrolled("j", width), value, output,
            offset_text(numbered("c", view.rank()), view.strides));
}

void write_forward(Code& code, const Call& call, const Pool& pool, int64_t width) {
  const View& x = call.inputs[0];
  const bool is_max = pool.kind == Pool::Kind::Max;
  const int64_t taps = element_count(pool.kernel);
  code.line("{0} total[{1}]; int winner[{1}];", name_of(widened(x.dtype)), width);
  code.line("{} {{ total[j] = {}; winner[j] = -1; }}", unrolled("j", width),
            literal_text(identity_of(is_max ? Fn::Max : Fn::Add, x.dtype)));
  std::string tap = "0";
  for (int64_t i = 0; i < pool.window.rank(); ++i) {
    open_window_axis(code, i + 2, pool.kernel[i], taps <= 32,
                     fmt::format("c{0} * {1} + t{0} * {2} - {3}", i + 2, pool.window.strides[i],
                                 pool.window.dilations[i], pool.window.pad_before[i]),
                     x.shape[i + 2]);
    tap = fmt::format("({}) * {} + t{}", tap, pool.kernel[i], i + 2);
  }
  code.line("const auto x = load<{}>(in0 + ({}));", width,
            offset_text(with_spatial("p", x.rank()), x.strides));
  code.open("if (inside{}) {}", x.rank() - 1, unrolled("j", width));
  code.line("const {} value = x[j];", name_of(widened(x.dtype)));
  if (pool.with_taps) {
    code.line(
        "if (winner[j] < 0 || (!(value <= total[j]) && total[j] == total[j])) winner[j] = {};",
        tap);
  }
  code.line("total[j] = scalar::{}(total[j], value);", is_max ? "max" : "add");
  code.close(pool.window.rank() + 1);
  store(code, 0, call.outputs[0], width, is_max ? "total[j]" : fmt::format("total[j] / {}", taps));
  if (pool.with_taps) store(code, 1, call.outputs[1], width, "winner[j] < 0 ? 0 : winner[j]");
}

/// Each element of dx visits the windows that cover it, so no two threads write one place.
void write_backward(Code& code, const Call& call, const Pool& pool, int64_t width) {
  const View& dy = call.inputs[0];
  const bool is_max = pool.kind == Pool::Kind::Max;
  const int64_t taps = element_count(pool.kernel);
  code.line("{} total[{}] = {{}};", name_of(widened(dy.dtype)), width);
  std::string tap = "0";
  std::string covered = fmt::format("inside{}", dy.rank() - 1);
  for (int64_t i = 0; i < pool.window.rank(); ++i) {
    const int64_t stride = pool.window.strides[i];
    const int64_t dilation = pool.window.dilations[i];
    const int64_t reach = (pool.kernel[i] - 1) * dilation + 1;
    const std::string padded = fmt::format("(c{} + {})", i + 2, pool.window.pad_before[i]);
    open_window_axis(code, i + 2, ceil_div(reach, stride), taps <= 32,
                     fmt::format("{} / {} - t{}", padded, stride, i + 2), dy.shape[i + 2]);
    code.line("const int into{0} = {1} - wanted{0} * {2};", i + 2, padded, stride);
    covered += fmt::format(" && into{0} < {1} && into{0} % {2} == 0", i + 2, reach, dilation);
    tap = fmt::format("({}) * {} + into{} / {}", tap, pool.kernel[i], i + 2, dilation);
  }
  const std::vector<std::string> position = with_spatial("p", dy.rank());
  code.line("const auto dy = load<{}>(in0 + ({}));", width, offset_text(position, dy.strides));
  if (is_max) {
    code.line("const auto winner = load<{}>(in1 + ({}));", width,
              offset_text(position, call.inputs[1].strides));
    covered += " && winner[j] == " + tap;
  }
  code.line("{} if ({}) total[j] += dy[j];", unrolled("j", width), covered);
  code.close(pool.window.rank());
  store(code, 0, call.outputs[0], width, is_max ? "total[j]" : fmt::format("total[j] / {}", taps));
}

}  // namespace

void offer_pool(const Call& call, const Target& /*target*/, std::vector<OwnKernel>& kernels) {
  const auto* forward = call.op.as<Pool>();
  const auto* backward = call.op.as<PoolGrad>();
  if (!forward && !backward) return;
  const int64_t width = width_for(call);
  Code code;
  code.declare_index_types(call);
  const int64_t blocks = spread_over_threads(code, call.outputs[0], 1, width, kThreads);
  code.line("const bool inside1 = true;");
  forward ? write_forward(code, call, *forward, width)
          : write_backward(code, call, backward->pool, width);
  const char* name = forward ? "netlap_pool" : "netlap_pool_gradient";
  kernels.push_back({"generated", {{name, code.text(), blocks, kThreads}}});
}

}  // namespace netlap::cuda
