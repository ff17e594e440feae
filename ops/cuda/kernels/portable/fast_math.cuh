// The scalar functions, with short forms of the common activations for FP32. They are for values
// that come from 16-bit products, whose own rounding is far larger than these functions' error. A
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
using scalar::erf, scalar::exp, scalar::sigmoid;  // for FP64
using scalar::gelu, scalar::gelu_slope, scalar::gelu_tanh, scalar::gelu_tanh_slope;

inline float exp(float x) { return exp2_approx(1.44269504F * x); }
inline float sigmoid(float x) { return rcp_approx(1.0F + exp2_approx(-1.44269504F * x)); }

/// (1 + tanh(u)) / 2, which is sigmoid(2 u).
inline float tanh_gate(float x) { return sigmoid(x * (1.59576912F + 0.07135482F * x * x)); }
inline float gelu_tanh(float x) { return x * tanh_gate(x); }
inline float gelu_tanh_slope(float x) {
  const float gate = tanh_gate(x);
  return gate + x * gate * (1.0F - gate) * (1.59576912F + 0.21406445F * x * x);
}

/// Within 2e-7, and within 3e-5 of itself. The polynomial is a minimax fit to log2(erfc(x)) / x.
inline float erf(float x) {
  constexpr float kFit[] = {-4.53585162e-5F, 4.45507001e-4F, -1.48943963e-3F, -7.74632732e-4F,
                            2.82536838e-2F,  -0.148481622F,  -0.918416381F,   -1.62790859F};
  const float size = fabsf(x);
  float series = kFit[0];
  UNROLL for (int i = 1; i < 8; ++i) series = series * size + kFit[i];
  // Near zero the difference would cancel, and the function is a straight line.
  return size < 1.0F / 128 ? 1.12837917F * x : copysignf(1.0F - exp2_approx(series * size), x);
}

/// The normal distribution beyond |x|. The area, and its product with |x|, are within 2.2e-7: the
/// polynomial is a minimax fit to the area's logarithm. A kernel that has both GELU and its slope
/// computes this once.
struct NormalTail {
  explicit NormalTail(float x)
      : size(scalar::min(fabsf(x), 10.0F)) {  // or an infinite x would give NaN
    constexpr float kFit[] = {2.386148e-5F,  -6.89340103e-4F, 7.82349973e-3F, -5.30276584e-2F,
                              -0.459041521F, -1.15112184F,    -1.0F};
    float series = kFit[0];
    UNROLL for (int i = 1; i < 7; ++i) series = series * size + kFit[i];
    area = exp2_approx(series);
  }

  float density() const { return exp2_approx(-0.72134752F * size * size - 1.32574806F); }

  float size, area;
};

inline float gelu(float x) {
  const NormalTail tail(x);
  return fmaxf(x, 0.0F) - tail.size * tail.area;
}

inline float gelu_slope(float x) {
  const NormalTail tail(x);
  const float of_negative = tail.area - tail.size * tail.density();
  return x < 0 ? of_negative : 1.0F - of_negative;
}

}  // namespace fast_math
}  // namespace netlap
