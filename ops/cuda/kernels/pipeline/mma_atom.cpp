#include "ops/cuda/kernels/pipeline/mma_atom.h"

#include "ops/cuda/codegen/code.h"

namespace netlap::cuda {

std::string mma_atom(DType operands, int64_t columns) {
  const int64_t count = columns / 2;  // of a thread's accumulators
  const std::string instruction =
      fmt::format("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {{{2}}}", columns,
                  name_of(operands), join(numbered("%", count), ", "));
  const auto constrained = [&](char access) {
    return join(all_axes(count), ", ",
                [&](int64_t i) { return fmt::format(R"("{}f"(d[{}]))", access, i); });
  };
  const std::string accumulators = constrained('+');
  Code code;
  code.line("#ifdef __CUDACC_RTC__");
  code.line("template <> struct netlap::MmaAtom<{}, {}> {{", name_of(operands), columns);
  // The three ones scale d, a and b. The flags after them transpose a, if it is in memory, and b.
  code.open("template <int kTransposeB> static void multiply(float (&d)[{}], u64 a, u64 b)", count);
  code.line(R"(asm volatile("{}, %{}, %{}, 1, 1, 1, 0, %{};")", instruction, count, count + 1,
            count + 2);
  code.line(R"(    : {} : "l"(a), "l"(b), "n"(kTransposeB));)", accumulators);
  code.close();
  code.open(
      "template <int kTransposeB> static void multiply(float (&d)[{}], const u32 (&a)[4], u64 b)",
      count);
  code.line(R"(asm volatile("{}, {{%{}, %{}, %{}, %{}}}, %{}, 1, 1, 1, %{};")", instruction, count,
            count + 1, count + 2, count + 3, count + 4, count + 5);
  code.line(R"(    : {} : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(kTransposeB));)",
            accumulators);
  code.close();
  code.open("static void multiply_anew(float (&d)[{}], u64 a, u64 b)", count);
  code.line(R"(asm volatile("{}, %{}, %{}, 0, 1, 1, 0, 0;" : {} : "l"(a), "l"(b));)", instruction,
            count, count + 1, constrained('='));
  code.close();
  code.line("}};");
  code.line("#endif");
  return code.text();
}

std::string byte_mma_atom(DType a, DType b, int64_t columns) {
  const auto ptx_name = [](DType dtype) {
    if (is_float(dtype)) return dtype == DType::F8E4M3 ? "e4m3" : "e5m2";
    return is_signed(dtype) ? "s8" : "u8";
  };
  const bool floats = is_float(a);
  const int64_t count = columns / 2;
  Code code;
  code.line("#ifdef __CUDACC_RTC__");
  code.line("template <> struct netlap::ByteMmaAtom<{}, {}, {}> {{", name_of(a), name_of(b),
            columns);
  code.open("static void multiply({} (&d)[{}], u64 a, u64 b, bool accumulates)",
            floats ? "f32" : "i32", count);
  code.line(R"(asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{}, 0;")", count + 2);
  // Only floats have the two ones that scale a and b.
  code.line(R"(    "wgmma.mma_async.sync.aligned.m64n{}k32.{}.{}.{} {{{}}}, %{}, %{}, p{}; }}")",
            columns, floats ? "f32" : "s32", ptx_name(a), ptx_name(b),
            join(numbered("%", count), ", "), count, count + 1, floats ? ", 1, 1" : "");
  code.line(R"(    : {} : "l"(a), "l"(b), "r"(int(accumulates)));)",
            join(all_axes(count), ", ",
                 [&](int64_t i) { return fmt::format(R"("+{}"(d[{}]))", floats ? 'f' : 'r', i); }));
  code.close();
  code.line("}};");
  code.line("#endif");
  return code.text();
}

}  // namespace netlap::cuda
