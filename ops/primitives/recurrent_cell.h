// One step of one hidden unit, and its gradient. The CPU kernels include this file, and its text is
// part of the GPU kernels, so it must stay free of the standard library.
#ifndef NETLAP_OPS_RECURRENT_CELL_H
#define NETLAP_OPS_RECURRENT_CELL_H

#ifndef NETLAP_RUNTIME_SCALAR_MATH_H
#include "runtime/tensor/scalar_math.h"
#endif

namespace netlap::cell {

/// As in Recurrent::Cell.
enum Kind { Tanh, Relu, Gru, Lstm };

constexpr int kMostGates = 4;
constexpr int kMostTapeRows = 5;

struct ExactMath {
  template <class T>
  static T sigmoid(T a) {
    return scalar::sigmoid(a);
  }
  template <class T>
  static T tanh(T a) {
    return scalar::tanh(a);
  }
};

/// Advances `h`, given each gate's input part `x` and recurrent part `p`, and fills in the unit's
/// `tape`. `c` is an LSTM's cell state or a GRU's bias.
template <class Math, class T>
inline void forward(Kind kind, const T* x, const T* p, T& h, T& c, T* tape) {
  if (kind == Lstm) {
    const T input = tape[0] = Math::sigmoid(x[0] + p[0]);
    const T output = tape[1] = Math::sigmoid(x[1] + p[1]);
    const T forget = tape[2] = Math::sigmoid(x[2] + p[2]);
    const T candidate = tape[3] = Math::tanh(x[3] + p[3]);
    tape[4] = c;
    c = forget * c + input * candidate;
    h = output * Math::tanh(c);
  } else if (kind == Gru) {
    const T update = tape[0] = Math::sigmoid(x[0] + p[0]);
    const T reset = tape[1] = Math::sigmoid(x[1] + p[1]);
    const T recalled = tape[2] = p[2] + c;
    const T candidate = tape[3] = Math::tanh(x[2] + reset * recalled);
    tape[4] = h;
    h = candidate + update * (h - candidate);
  } else {
    h = tape[0] = kind == Tanh ? Math::tanh(x[0] + p[0]) : scalar::relu(x[0] + p[0]);
  }
}

/// Takes `dh` and `dc` back over the step, and gives the gradients of `x` and `p`. The caller has
/// yet to add to `dh` what flows through `p`.
template <class Math, class T>
inline void backward(Kind kind, const T* tape, T& dh, T& dc, T* dx, T* dp) {
  if (kind == Lstm) {
    const T input = tape[0], output = tape[1], forget = tape[2], candidate = tape[3];
    const T squashed = Math::tanh(forget * tape[4] + input * candidate);
    dc += dh * output * (1 - squashed * squashed);
    dx[0] = dp[0] = dc * candidate * input * (1 - input);
    dx[1] = dp[1] = dh * squashed * output * (1 - output);
    dx[2] = dp[2] = dc * tape[4] * forget * (1 - forget);
    dx[3] = dp[3] = dc * input * (1 - candidate * candidate);
    dc *= forget;
    dh = 0;
  } else if (kind == Gru) {
    const T update = tape[0], reset = tape[1], recalled = tape[2], candidate = tape[3];
    dx[2] = dh * (1 - update) * (1 - candidate * candidate);
    dp[2] = dx[2] * reset;
    dx[1] = dp[1] = dx[2] * recalled * reset * (1 - reset);
    dx[0] = dp[0] = dh * (tape[4] - candidate) * update * (1 - update);
    dh *= update;
  } else {
    const T passed = tape[0] > 0 ? dh : 0;
    dx[0] = dp[0] = kind == Tanh ? dh * (1 - tape[0] * tape[0]) : passed;
    dh = 0;
  }
}

}  // namespace netlap::cell

#endif
