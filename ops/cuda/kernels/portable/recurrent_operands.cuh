// What the recurrent kernels share: the call, and one hidden unit's part of its operands.
namespace netlap::recurrent {

struct Layer {
  cell::Kind kind;
  int steps, batch, hidden, directions, gates, tape_rows;
  int lengths;  ///< the number of that input, or -1
  bool reverse, with_tape;
};

struct Operands {
  const void* inputs[6];
  void* outputs[5];
  unsigned* fault;
};

/// The recurrent weight of a gate of unit `to`, for the state of unit `from`.
template <class T, Layer L>
const T* weight(const Operands& at, int direction, int gate, int to, int from) {
  const i64 row = (direction * L.gates + gate) * L.hidden + to;
  return static_cast<const T*>(at.inputs[1]) + row * L.hidden + from;
}

template <class T, Layer L, class Math>
class Unit {
 public:
  using W = Wide<T>;

  /// h and c, or their gradients. A GRU keeps its bias in `c`.
  struct State {
    W h = 0;
    W c = 0;
  };

  // What a step reads. These are left unconverted, so that a kernel can ask for them a step early
  // without waiting.
  struct Projections {
    T x[L.gates];
  };
  struct Saved {
    W tape[L.tape_rows];
    T dy;
  };

  // What a step writes.
  struct ForwardResults {
    W before = 0;
    W y = 0;
    W tape[cell::kMostTapeRows] = {};
  };
  struct BackwardResults {
    W dx[cell::kMostGates] = {};
    W dp[cell::kMostGates] = {};
  };

  /// A unit that does not exist reads zeros and writes nothing.
  Unit(const Operands& operands, int direction, int sequence, int index)
      : at_(operands),
        direction_(direction),
        sequence_(sequence),
        index_(index),
        exists_(sequence < L.batch && index < L.hidden),
        length_(exists_ ? L.steps : 0) {
    if constexpr (L.lengths >= 0) {
      const i64 length = exists_ ? input<i64>(L.lengths)[sequence] : 0;
      if (length < 0 || length > L.steps) *at_.fault = kIndexOutOfRange;
      length_ = length < 0 || length > L.steps ? 0 : int(length);
    }
  }

  bool exists() const { return exists_; }

  /// From the input `first`, and an LSTM's from the next.
  State load_state(int first) const {
    if (!exists_) return {};
    const W h = W(input<T>(first)[state()]);
    return {h, L.kind == cell::Lstm ? W(input<T>(first + 1)[state()]) : W(0)};
  }

  State initial_state() const {
    State initial = load_state(2);
    if (L.kind == cell::Gru && exists_) initial.c = W(input<T>(3)[direction_ * L.hidden + index_]);
    return initial;
  }

  void store_state(const State& last) const {
    if (exists_) output<T>(1)[state()] = T(last.h);
    if (exists_ && L.kind == cell::Lstm) output<T>(2)[state()] = T(last.c);
  }

  Projections load_projections(int step) const {
    Projections read{};
    if (is_live(step)) load<L.gates>(input<T>(0), step, read.x);
    return read;
  }

  ForwardResults forward(int step, const Projections& read, const W* p, State& state) const {
    ForwardResults results{state.h};
    W x[cell::kMostGates];
    for (int i = 0; i < L.gates; ++i) x[i] = W(read.x[i]);
    if (is_live(step)) {
      cell::forward<Math>(L.kind, x, p, state.h, state.c, results.tape);
      results.y = state.h;
    }
    return results;
  }

  void store_results(int step, const ForwardResults& results) const {
    constexpr int kTape = L.kind == cell::Lstm ? 3 : 2;
    store<1>(output<T>(0), step, &results.y);
    if constexpr (L.with_tape) {
      store<L.tape_rows>(output<W>(kTape), step, results.tape);
      store<1>(output<T>(kTape + 1), step, &results.before);
    }
  }

  Saved load_saved(int step) const {
    Saved read{};
    if (is_live(step)) {
      load<L.tape_rows>(input<W>(0), step, read.tape);
      load<1>(input<T>(2), step, &read.dy);
    }
    return read;
  }

  BackwardResults backward(int step, const Saved& read, State& gradient) const {
    BackwardResults results;
    if (is_live(step)) {
      gradient.h += W(read.dy);
      cell::backward<Math>(L.kind, read.tape, gradient.h, gradient.c, results.dx, results.dp);
    }
    return results;
  }

  void store_results(int step, const BackwardResults& results) const {
    store<L.gates>(output<T>(0), step, results.dx);
    if constexpr (L.kind == cell::Gru) store<L.gates>(output<T>(2), step, results.dp);
  }

 private:
  template <class U>
  const U* input(int number) const {
    return static_cast<const U*>(at_.inputs[number]);
  }
  template <class U>
  U* output(int number) const {
    return static_cast<U*>(at_.outputs[number]);
  }

  int time_of(int step) const { return L.reverse || direction_ == 1 ? L.steps - 1 - step : step; }
  bool is_live(int step) const { return unsigned(time_of(step)) < unsigned(length_); }

  i64 state() const { return (direction_ * i64(L.batch) + sequence_) * L.hidden + index_; }

  /// In a [T, B, D, rows * H] tensor.
  i64 first(int step, int rows) const {
    const i64 chain = (time_of(step) * i64(L.batch) + sequence_) * L.directions;
    return (chain + direction_) * rows * L.hidden + index_;
  }

  template <int kRows, class U>
  void load(const U* memory, int step, U* values) const {
    for (int i = 0; i < kRows; ++i) values[i] = memory[first(step, kRows) + i * L.hidden];
  }

  template <int kRows, class U>
  void store(U* memory, int step, const W* values) const {
    if (!exists_) return;
    for (int i = 0; i < kRows; ++i) memory[first(step, kRows) + i * L.hidden] = U(values[i]);
  }

  const Operands& at_;
  int direction_;
  int sequence_;
  int index_;
  bool exists_;
  int length_;
};

}  // namespace netlap::recurrent
