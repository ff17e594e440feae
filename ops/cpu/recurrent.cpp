// Recurrent layers and their gradients. Each direction of each sequence is a task of its own.
#include "ops/primitives/recurrent.h"

#include <algorithm>
#include <array>

#include "ops/cpu/offers.h"
#include "ops/primitives/recurrent_cell.h"
#include "runtime/base/thread_pool.h"

namespace netlap::cpu {
namespace {

/// `sums += factors * matrix`, for a row-major matrix.
template <class W>
void add_product(const std::vector<W>& factors, const W* matrix, std::vector<W>& sums) {
  for (const W factor : factors) {
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += factor * matrix[i];
    matrix += sums.size();
  }
}

/// One direction of one sequence.
template <class T>
class Chain {
 public:
  using W = Widened<T>;

  Chain(const RecurrentProblem& problem, const KernelArgs& args, int64_t direction,
        int64_t sequence)
      : p_(problem),
        args_(args),
        direction_(direction),
        sequence_(sequence),
        hidden_(problem.hidden),
        gates_(problem.op.gates()),
        tape_rows_(problem.op.tape_rows()),
        length_(problem.op.with_lengths ? static_cast<const int64_t*>(args.inputs.back())[sequence]
                                        : problem.steps) {}

  bool has_valid_length() const { return length_ >= 0 && length_ <= p_.steps; }

  /// `weights` is [H, G*H].
  void forward(const W* weights) const {
    std::vector<W> h = load(args_.inputs[2], state());
    std::vector<W> c(hidden_);
    if (kind() == cell::Lstm) c = load(args_.inputs[3], state());
    if (kind() == cell::Gru) c = load(args_.inputs[3], direction_ * hidden_);
    std::vector<W> products(gates_ * hidden_);
    const size_t tape = 1 + p_.op.states();
    for (int64_t step = 0; step < p_.steps; ++step) {
      const int64_t t = time_of(step);
      if (p_.op.with_tape) store(h, args_.outputs[tape + 1], row(t));
      std::ranges::fill(products, 0);
      if (t < length_) add_product(h, weights, products);
      for (int64_t j = 0; j < hidden_; ++j) {
        Unit saved{};
        if (t < length_) {
          const Unit x = gather<T>(args_.inputs[0], row(t), j, gates_);
          const Unit p = gather<W>(products.data(), 0, j, gates_);
          cell::forward<cell::ExactMath>(kind(), x.data(), p.data(), h[j], c[j], saved.data());
        }
        scatter<T>({t < length_ ? h[j] : 0}, args_.outputs[0], row(t), j, 1);
        if (p_.op.with_tape) scatter<W>(saved, args_.outputs[tape], row(t), j, tape_rows_);
      }
    }
    store_state(h, c);
  }

  /// `weights` is [G*H, H].
  void backward(const W* weights) const {
    std::vector<W> dh = load(args_.inputs[3], state());
    std::vector<W> dc(hidden_);
    if (kind() == cell::Lstm) dc = load(args_.inputs[4], state());
    std::vector<W> products(gates_ * hidden_);
    for (int64_t step = p_.steps - 1; step >= 0; --step) {
      const int64_t t = time_of(step);
      for (int64_t j = 0; j < hidden_; ++j) {
        Unit dx{};
        Unit dp{};
        if (t < length_) {
          const Unit saved = gather<W>(args_.inputs[0], row(t), j, tape_rows_);
          dh[j] += gather<T>(args_.inputs[2], row(t), j, 1)[0];
          cell::backward<cell::ExactMath>(kind(), saved.data(), dh[j], dc[j], dx.data(), dp.data());
        }
        scatter<T>(dx, args_.outputs[0], row(t), j, gates_);
        scatter<W>(dp, products.data(), 0, j, gates_);
        if (kind() == cell::Gru) scatter<T>(dp, args_.outputs[2], row(t), j, gates_);
      }
      if (t < length_) add_product(products, weights, dh);
    }
    store_state(dh, dc);
  }

 private:
  /// One hidden unit's gates, or its part of the tape.
  using Unit = std::array<W, cell::kMostTapeRows>;

  cell::Kind kind() const { return static_cast<cell::Kind>(p_.op.cell); }

  int64_t time_of(int64_t step) const {
    const bool reverse = direction_ == 1 || p_.op.direction == Recurrent::Direction::Reverse;
    return reverse ? p_.steps - 1 - step : step;
  }

  /// Where this chain lies in a [D, B, H] tensor, and in a [T, B, D, H] one.
  int64_t state() const { return (direction_ * p_.batch + sequence_) * hidden_; }
  int64_t row(int64_t t) const {
    return ((t * p_.batch + sequence_) * p_.op.directions() + direction_) * hidden_;
  }

  template <class Stored>
  Unit gather(const void* memory, int64_t at, int64_t j, int64_t count) const {
    Unit unit{};
    const Stored* first = static_cast<const Stored*>(memory) + at * count + j;
    for (int64_t i = 0; i < count; ++i) unit[i] = first[i * hidden_];
    return unit;
  }

  template <class Stored>
  void scatter(const Unit& unit, void* memory, int64_t at, int64_t j, int64_t count) const {
    Stored* first = static_cast<Stored*>(memory) + at * count + j;
    for (int64_t i = 0; i < count; ++i) first[i * hidden_] = static_cast<Stored>(unit[i]);
  }

  std::vector<W> load(const void* memory, int64_t at) const {
    const T* first = static_cast<const T*>(memory) + at;
    return {first, first + hidden_};
  }

  void store(const std::vector<W>& values, void* memory, int64_t at) const {
    for (int64_t j = 0; j < hidden_; ++j) scatter<T>({values[j]}, memory, at, j, 1);
  }

  void store_state(const std::vector<W>& h, const std::vector<W>& c) const {
    store(h, args_.outputs[1], state());
    if (kind() == cell::Lstm) store(c, args_.outputs[2], state());
  }

  const RecurrentProblem& p_;
  const KernelArgs& args_;
  int64_t direction_;
  int64_t sequence_;
  int64_t hidden_;
  int64_t gates_;
  int64_t tape_rows_;
  int64_t length_;
};

template <class T>
void run(const RecurrentProblem& p, const KernelArgs& args) {
  const int64_t rows = p.op.gates() * p.hidden;
  const int64_t matrix = rows * p.hidden;
  std::vector<Widened<T>> weights(p.op.directions() * matrix);
  const T* r = static_cast<const T*>(args.inputs[1]);
  for (int64_t first = 0; first < std::ssize(weights); first += matrix) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t k = 0; k < p.hidden; ++k) {
        weights[first + (p.backward ? i * p.hidden + k : k * rows + i)] = *r++;
      }
    }
  }
  parallel_for(p.op.directions() * p.batch, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Chain<T> chain(p, args, i / p.batch, i % p.batch);
      const auto* own = weights.data() + i / p.batch * matrix;
      if (!chain.has_valid_length()) *args.fault = Fault::IndexOutOfRange;
      p.backward ? chain.backward(own) : chain.forward(own);
    }
  });
}

}  // namespace

void offer_recurrent(const Call& call, std::vector<Engine>& engines) {
  const std::optional<RecurrentProblem> problem = RecurrentProblem::of(call);
  if (!problem) return;
  engines.push_back(plain_engine([problem = *problem](const KernelArgs& args) {
    dispatch(problem.dtype, [&]<class T>(T) {
      if constexpr (!std::is_integral_v<T>) run<T>(problem, args);
    });
  }));
}

}  // namespace netlap::cpu
