// Rings of stages in shared memory, which TMA fills and warps consume. A ring holds the barriers,
// and the kernel keeps the data, at `state.index()` of an array of its own.
#include "ops/cuda/kernels/pipeline/tma.cuh"

namespace netlap {

/// Where a producer or a consumer is in a ring.
template <int kStages>
struct PipelineState {
  u32 count = 0;  ///< the stages that came before

  int index() const { return count % kStages; }
  int phase() const { return count / kStages; }
  PipelineState operator+(int stages) const { return {count + stages}; }
  PipelineState operator-(int stages) const { return {count - stages}; }
  void operator++() { ++count; }
};

/// Tells consumers when a stage is full. By itself it serves a warp that loads its own stages, and
/// so knows when they are free.
template <int kStages>
class LoadRing {
 public:
  using State = PipelineState<kStages>;

  /// Takes a thread for each stage, numbered from 0. The block or cluster must then synchronise.
  void init(u32 thread) {
    if (thread < kStages) full_[thread].init();
  }

  /// By one thread. Gives the barrier for the loads of these `bytes`.
  Mbarrier& producer_expect(State state, int bytes) {
    barrier_of(state).arrive_and_expect_tx(bytes);
    return barrier_of(state);
  }

  Mbarrier& barrier_of(State state) { return full_[state.index()]; }

  void consumer_wait(State state) { full_[state.index()].wait(state.phase()); }

 private:
  Mbarrier full_[kStages];
};

/// A ring with a producer warp, as in CUTLASS's PipelineTmaAsync. `kWarps` warps consume each
/// stage. The producers of a cluster multicast to each other, so each waits for the consumers of
/// all.
template <int kStages, int kWarps, int kCluster>
class ProducerRing : public LoadRing<kStages> {
 public:
  using State = PipelineState<kStages>;

  void init(u32 thread) {
    LoadRing<kStages>::init(thread);
    if (thread < kStages) empty_[thread].init(kWarps * kCluster);
  }

  /// Waits until the stage is free, and goes on as `producer_expect`.
  Mbarrier& producer_acquire(State state, int bytes) {
    empty_[state.index()].wait(state.phase() - 1);
    return this->producer_expect(state, bytes);
  }

  /// By a whole warp.
  void consumer_release(State state) {
    const int lane = threadIdx.x % 32;
    if (lane < kCluster) empty_[state.index()].arrive(lane);
  }

 private:
  Mbarrier empty_[kStages];
};

/// A ring with no producer warp, for kernels whose consumers need all the registers. The last of
/// the `kWarps` warps to release a stage loads it again, so none waits for another.
template <int kStages, int kWarps>
class RefillRing : public LoadRing<kStages> {
 public:
  using State = PipelineState<kStages>;

  /// By the whole block, whose threads are numbered from 0 for each ring. One of them calls
  /// `load(state)` for each stage.
  template <class Load>
  void start(Load load, u32 thread = threadIdx.x) {
    this->init(thread);
    if (thread < kStages) releases_[thread] = 0;
    __syncthreads();
    if (thread == 0) {
      UNROLL for (u32 count = 0; count < kStages; ++count) load(State{count});
    }
    __syncwarp();
  }

  /// By a whole warp.
  template <class Load>
  void consumer_release(State state, Load load) {
    if (threadIdx.x % 32 == 0 && atomicInc(&releases_[state.index()], kWarps - 1) == kWarps - 1) {
      load(state + kStages);
    }
    __syncwarp();
  }

 private:
  u32 releases_[kStages];
};

}  // namespace netlap
