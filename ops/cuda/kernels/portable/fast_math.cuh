// The scalar functions, with short forms of the common activations for FP32. They are for values
// that come from 16-bit products, whose own rounding is a thousand times these functions' error. A
// kernel takes them with `namespace scalar = netlap::fast_math;`.
namespace netlap {
#ifdef __CUDACC_RTC__

inline float exp2_approx(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

inline float rcp_approx(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

#endif

namespace fast_math {

using namespace netlap::scalar;
using scalar::exp, scalar::gelu, scalar::gelu_tanh, scalar::sigmoid;  // for FP64

inline float exp(float x) { return exp2_approx(1.44269504F * x); }
inline float sigmoid(float x) { return rcp_approx(1.0F + exp2_approx(-1.44269504F * x)); }

/// Since (1 + tanh(u)) / 2 is sigmoid(2 u).
inline float gelu_tanh(float x) { return x * sigmoid(x * (1.59576912F + 0.07135482F * x * x)); }

/// By Abramowitz and Stegun's formula 7.1.26, whose erf is within 1.5e-7.
inline float gelu(float x) {
  const float size = fminf(fabsf(x), 20.0F);  // or an infinite x would give NaN
  const float t = rcp_approx(1.0F + 0.23164189F * size);
  const float gaussian = exp2_approx(-0.72134752F * x * x);
  const float series =
      0.12741480F + t * (-0.14224837F + t * (0.71070687F + t * (-0.72657601F + t * 0.53070271F)));
  return fmaxf(x, 0.0F) - size * t * series * gaussian;
}

}  // namespace fast_math
}  // namespace netlap
