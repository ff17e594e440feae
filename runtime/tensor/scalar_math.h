// The scalar functions, written once. The CPU kernels include this file, and its text is part of
// every generated GPU kernel, so it must stay free of the standard library but for <math.h>.
#ifndef NETLAP_RUNTIME_SCALAR_MATH_H
#define NETLAP_RUNTIME_SCALAR_MATH_H

#ifndef __CUDACC_RTC__
#include <math.h>  // NOLINT(modernize-deprecated-headers): CUDA has these names in global scope
#endif

// clang-format off
namespace netlap::scalar {

using Word = unsigned long long;

template <class T> constexpr bool kIsFloat = T(0.5) != T(0) && T(0.5) != T(1);
template <class T> constexpr bool kIsSigned = T(-1) < T(0);

// Integer arithmetic wraps around, as it does in NumPy and on GPUs.
template <class T> inline T add(T a, T b) { if constexpr (kIsFloat<T>) return a + b; else return T(Word(a) + Word(b)); }
template <class T> inline T sub(T a, T b) { if constexpr (kIsFloat<T>) return a - b; else return T(Word(a) - Word(b)); }
template <class T> inline T mul(T a, T b) { if constexpr (kIsFloat<T>) return a * b; else return T(Word(a) * Word(b)); }
template <class T> inline T neg(T a) { if constexpr (kIsFloat<T>) return -a; else return sub(T(0), a); }
template <class T> inline T abs(T a) { if constexpr (kIsFloat<T>) return ::fabs(a); else return a > T(0) ? a : (kIsSigned<T> ? neg(a) : a); }
template <class T> inline T sign(T a) { return a > T(0) ? T(1) : (a < T(0) ? T(-1) : a); }

// Integer division truncates. Kernels report a zero divisor; these only must not trap on it.
template <class T> inline T div(T a, T b) {
  if constexpr (kIsFloat<T>) return a / b;
  else return b == T(0) ? T(0) : (kIsSigned<T> && b == T(-1) ? neg(a) : T(a / b));
}
template <class T> inline T rem(T a, T b) {
  if constexpr (kIsFloat<T>) return ::fmod(a, b);
  else return b == T(0) || (kIsSigned<T> && b == T(-1)) ? T(0) : T(a % b);
}
template <class T> inline T pow(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return ::pow(a, b);
  } else {
    if (b < T(0) && abs(a) != T(1)) return T(0);
    T result = 1;
    for (Word left = Word(abs(b)); left != 0; left >>= 1, a = mul(a, a)) {  // NOLINT(bugprone-signed-char-misuse): if abs wraps, a is 1 or -1 and only parity counts
      if ((left & 1) != 0) result = mul(result, a);
    }
    return result;
  }
}

// These three let a NaN through.
// NOLINTBEGIN(misc-redundant-expression): `a != a` finds it in every type
template <class T> inline T min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> inline T max(T a, T b) { return a > b || a != a ? a : b; }
// NOLINTEND(misc-redundant-expression)
template <class T> inline T relu(T a) { return a < T(0) ? T(0) : a; }
#if __CUDA_ARCH__ >= 800  // one instruction, where NVRTC makes up to three of the above
template <> inline float min(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
template <> inline float max(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
template <> inline float relu(float a) { return max(a, 0.0F); }
#endif

template <class T> inline T floor(T a) { return ::floor(a); }
template <class T> inline T ceil(T a) { return ::ceil(a); }
template <class T> inline T round(T a) { return ::rint(a); }
template <class T> inline T sqrt(T a) { return ::sqrt(a); }
template <class T> inline T exp(T a) { return ::exp(a); }
template <class T> inline T expm1(T a) { return ::expm1(a); }
template <class T> inline T log(T a) { return ::log(a); }
template <class T> inline T log1p(T a) { return ::log1p(a); }
template <class T> inline T sin(T a) { return ::sin(a); }
template <class T> inline T cos(T a) { return ::cos(a); }
template <class T> inline T tan(T a) { return ::tan(a); }
template <class T> inline T asin(T a) { return ::asin(a); }
template <class T> inline T acos(T a) { return ::acos(a); }
template <class T> inline T atan(T a) { return ::atan(a); }
template <class T> inline T sinh(T a) { return ::sinh(a); }
template <class T> inline T cosh(T a) { return ::cosh(a); }
template <class T> inline T tanh(T a) { return ::tanh(a); }
template <class T> inline T asinh(T a) { return ::asinh(a); }
template <class T> inline T acosh(T a) { return ::acosh(a); }
template <class T> inline T atanh(T a) { return ::atanh(a); }
template <class T> inline T erf(T a) { return ::erf(a); }
template <class T> inline T sigmoid(T a) { return T(1) / (T(1) + exp(-a)); }
template <class T> inline T gelu(T a) { return T(0.5) * a * (T(1) + erf(a * T(0.70710678118654752))); }
template <class T> inline T gelu_tanh(T a) { return T(0.5) * a * (T(1) + tanh(T(0.79788456080286536) * (a + T(0.044715) * a * a * a))); }
template <class T> inline T gelu_slope(T a) { return T(0.5) * (T(1) + erf(a * T(0.70710678118654752))) + T(0.39894228040143268) * a * exp(T(-0.5) * a * a); }
template <class T> inline T gelu_tanh_slope(T a) {
  const T half = sigmoid(T(1.5957691216057307) * (a + T(0.044715) * a * a * a));  // (1 + tanh) / 2
  return half + half * (T(1) - half) * a * T(1.5957691216057307) * (T(1) + T(0.134145) * a * a);
}

template <class T> inline T bit_and(T a, T b) { return T(a & b); }
template <class T> inline T bit_or(T a, T b) { return T(a | b); }
template <class T> inline T bit_xor(T a, T b) { return T(a ^ b); }
template <class T> inline T shift_left(T a, T b) { return Word(b) >= 64 ? T(0) : T(Word(a) << Word(b)); }
template <class T> inline T shift_right(T a, T b) { return Word(b) >= 8 * sizeof(T) ? T(a < T(0) ? -1 : 0) : T(a >> b); }

template <class T> inline bool equal(T a, T b) { return a == b; }
template <class T> inline bool less(T a, T b) { return a < b; }
template <class T> inline bool less_equal(T a, T b) { return a <= b; }
template <class T> inline T where(bool condition, T a, T b) { return condition ? a : b; }

/// The nearest value of the 8-bit integer type T. Ties go to even, and NaN gives 0.
template <class T> inline T saturate(float a) {
#ifdef __CUDACC_RTC__
  int result;
  if constexpr (kIsSigned<T>) asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(result) : "f"(a));
  else asm("cvt.rni.sat.u8.f32 %0, %1;" : "=r"(result) : "f"(a));
  return T(result);
#else
  constexpr float kLowest = kIsSigned<T> ? -128.0F : 0.0F;
  return T(int(round(a >= kLowest ? min(a, kLowest + 255.0F) : (a < kLowest ? kLowest : 0.0F))));
#endif
}

/// SplitMix64's finaliser.
inline Word scramble(Word z) {
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
  return z ^ (z >> 31);
}

/// Number `index` of the random stream `key`, in [0, 1). No state, so any thread can draw any one.
inline float uniform(long long key, long long index) {
  const Word bits = scramble(scramble(Word(key)) + (Word(index) + 1) * 0x9e3779b97f4a7c15ULL);
  return float(unsigned(bits >> 40)) * (1.0F / 16777216.0F);
}

}  // namespace netlap::scalar
// clang-format on

#endif
