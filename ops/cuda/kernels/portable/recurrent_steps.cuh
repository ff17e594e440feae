// Recurrent layers of any type and size, with one launch a step. A block serves 32 units of one
// direction of one sequence: all its warps multiply, and the first then applies the cells.
//
// The workspace holds, for each direction of each sequence, the State of each unit and two copies,
// used in turn, of what the next launch multiplies. Each block's count of its launches follows.
namespace netlap::recurrent {

template <class T, Layer L, int kWarps>
class Stepper {
 public:
  Stepper(const Operands& at, char* workspace)
      : at_(at), memory_(reinterpret_cast<W*>(workspace)) {}

  /// Sets the state up, for the launches that follow.
  void begin(bool backward) {
    if (threadIdx.x == 0) launches() = 0;
    if (!has_cell()) return;
    state() = backward ? unit_.load_state(3) : unit_.initial_state();
    if (backward) return backward_cell(0, state());
    factors(0)[first_unit_ + lane_] = state().h;
  }

  void forward() {
    __shared__ W products[32][cell::kMostGates];
    const int step = launches();
    const W* h = factors(step);
    for (int row = warp_; row < 32 && first_unit_ + row < L.hidden; row += kWarps) {
      W sums[L.gates] = {};
#pragma unroll 4
      for (int k = lane_; k < L.hidden; k += 32) {
        UNROLL for (int j = 0; j < L.gates; ++j) {
          sums[j] += h[k] * W(*weight<T, L>(at_, direction_, j, first_unit_ + row, k));
        }
      }
      UNROLL for (int j = 0; j < L.gates; ++j) {
        const W sum = across_adjacent<32>(sums[j], [](W a, W b) { return a + b; });
        if (lane_ == 0) products[row][j] = sum;
      }
    }
    end_products(step);
    if (!has_cell()) return;
    State current = state();
    unit_.store_results(
        step, unit_.forward(step, unit_.load_projections(step), products[lane_], current));
    state() = current;
    factors(step + 1)[first_unit_ + lane_] = current.h;
    if (step == L.steps - 1) unit_.store_state(current);
  }

  /// Ends one step with its product, and begins the one before it.
  void backward() {
    __shared__ W parts[kWarps][32];
    const int round = launches();
    const W* dp = factors(round);
    W sum = 0;
#pragma unroll 8
    for (int row = warp_; unit_.exists() && row < L.gates * L.hidden; row += kWarps) {
      sum += dp[row] * W(*weight<T, L>(at_, direction_, 0, row, first_unit_ + lane_));
    }
    parts[warp_][lane_] = sum;
    end_products(round);
    if (!has_cell()) return;
    State gradient = state();
    UNROLL for (int j = 0; j < kWarps; ++j) gradient.h += parts[j][lane_];
    if (round == L.steps - 1) return unit_.store_state(gradient);
    backward_cell(round + 1, gradient);
  }

 private:
  using W = Wide<T>;
  using ExactUnit = Unit<T, L, cell::ExactMath>;
  using State = typename ExactUnit::State;

  static constexpr int kChunks = (L.hidden + 31) / 32;
  static constexpr i64 kChain = (2 + 2 * L.gates) * i64(L.hidden);

  bool has_cell() const { return warp_ == 0 && unit_.exists(); }

  State& state() const {
    return reinterpret_cast<State*>(memory_ + chain_ * kChain)[first_unit_ + lane_];
  }
  W* factors(int round) const {
    return memory_ + chain_ * kChain + (2 + round % 2 * L.gates) * L.hidden;
  }
  int& launches() const {
    return reinterpret_cast<int*>(memory_ + L.directions * L.batch * kChain)[blockIdx.x];
  }

  void end_products(int round) const {
    __syncthreads();
    if (threadIdx.x == 0) launches() = round + 1;
  }

  void backward_cell(int round, State gradient) const {
    const int step = L.steps - 1 - round;
    const auto results = unit_.backward(step, unit_.load_saved(step), gradient);
    unit_.store_results(step, results);
    state() = gradient;
    UNROLL for (int j = 0; j < L.gates; ++j) {
      factors(round)[j * L.hidden + first_unit_ + lane_] = results.dp[j];
    }
  }

  const Operands& at_;
  W* memory_;
  int lane_ = threadIdx.x % 32;
  int warp_ = threadIdx.x / 32;
  int first_unit_ = blockIdx.x % kChunks * 32;
  int chain_ = blockIdx.x / kChunks;
  int direction_ = chain_ / L.batch;
  ExactUnit unit_{at_, direction_, chain_ % L.batch, first_unit_ + lane_};
};

}  // namespace netlap::recurrent
