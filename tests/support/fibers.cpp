#include "tests/support/fibers.h"

#include <ucontext.h>

#include <algorithm>
#include <span>
#include <stdexcept>
#include <vector>

#include "runtime/tensor/tensor.h"

namespace netlap::test {
namespace {

class Cluster {
 public:
  Cluster(Emulation& emulation, const std::function<void()>& thread)
      : emulation_(emulation),
        first_block_(emulation.block.x),
        first_shared_(emulation.shared),
        thread_(thread),
        fibers_(size_t{emulation.threads.x} * emulation.cluster),
        lanes_(fibers_.size() + kWarp) {
    static const Memory stacks = allocate_host_memory(kMostFibers * kStackBytes);
    if (fibers_.size() > kMostFibers || emulation.cluster > Emulation::kLargestCluster) {
      throw std::logic_error("the cluster is too large to emulate");
    }
    for (size_t i = 0; i < fibers_.size(); ++i) {
      ucontext_t& context = fibers_[i].context;
      getcontext(&context);
      context.uc_stack = {stacks.get() + i * kStackBytes, 0, kStackBytes};
      context.uc_link = &scheduler_;
      makecontext(&context, start, 0);
    }
  }

  void run() {
    current = this;
    emulation_.wait = [](bool whole_block) {
      current->pause(whole_block ? State::AtBlockBarrier : State::AtWarpBarrier);
    };
    emulation_.wait_while = [](const unsigned char* flag, unsigned char value) {
      current->running_->flag = flag;
      current->running_->value = value;
      if (*flag == value) current->pause(State::Polling);
    };
    while (resume_all()) release_barriers();
    current = nullptr;
    emulation_.block.x = first_block_;
    emulation_.shared = first_shared_;
    if (std::ranges::any_of(fibers_, [](const Fiber& f) { return f.state != State::Done; })) {
      throw std::logic_error("the kernel's threads are in a deadlock");
    }
  }

 private:
  /// A barrier opens when none of its threads is in an earlier state than waiting at it.
  enum class State : uint8_t { Ready, Polling, AtWarpBarrier, AtBlockBarrier, Done };

  struct Fiber {
    ucontext_t context{};
    State state = State::Ready;
    const unsigned char* flag = nullptr;  ///< what it polls, until that differs from `value`
    unsigned char value = 0;
  };

  static constexpr size_t kWarp = 32;
  static constexpr size_t kMostFibers = 2048;
  static constexpr size_t kStackBytes = 64 << 10;

  static void start() {
    current->thread_();
    current->running_->state = State::Done;
  }

  void pause(State state) {
    running_->state = state;
    swapcontext(&running_->context, &scheduler_);
  }

  /// False if no fiber could run.
  bool resume_all() {
    bool any = false;
    for (unsigned i = 0; i < fibers_.size(); ++i) {
      Fiber& fiber = fibers_[i];
      if (fiber.state == State::Polling && *fiber.flag != fiber.value) fiber.state = State::Ready;
      if (fiber.state != State::Ready) continue;
      const unsigned rank = i / emulation_.threads.x;
      emulation_.thread.x = i % emulation_.threads.x;
      emulation_.block.x = first_block_ + rank;
      emulation_.shared = first_shared_ + rank * emulation_.shared_bytes;
      emulation_.lanes = &lanes_[i - emulation_.thread.x];
      running_ = &fiber;
      swapcontext(&scheduler_, &fiber.context);
      any = true;
    }
    return any;
  }

  static void release(std::span<Fiber> fibers, State barrier) {
    if (std::ranges::any_of(fibers, [&](const Fiber& f) { return f.state < barrier; })) return;
    for (Fiber& fiber : fibers) {
      if (fiber.state == barrier) fiber.state = State::Ready;
    }
  }

  void release_barriers() {
    const size_t threads = emulation_.threads.x;
    for (size_t first = 0; first < fibers_.size(); first += threads) {
      const std::span block = std::span(fibers_).subspan(first, threads);
      for (size_t lane = 0; lane < threads; lane += kWarp) {
        release(block.subspan(lane, std::min(kWarp, threads - lane)), State::AtWarpBarrier);
      }
      release(block, State::AtBlockBarrier);
    }
  }

  static inline Cluster* current = nullptr;
  Emulation& emulation_;
  unsigned first_block_;
  char* first_shared_;
  const std::function<void()>& thread_;
  std::vector<Fiber> fibers_;
  std::vector<unsigned long long> lanes_;
  Fiber* running_ = nullptr;
  ucontext_t scheduler_{};
};

}  // namespace

void run_cluster(Emulation& emulation, const std::function<void()>& thread) {
  Cluster(emulation, thread).run();
}

}  // namespace netlap::test
