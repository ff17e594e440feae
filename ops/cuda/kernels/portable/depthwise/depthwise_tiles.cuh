// What the depthwise kernels share: how channels-last tensors are cut into tiles, and how the tiles
// stream through shared memory. depthwise_tiling.h defines the constants that are used here.
//
// A block keeps to one range of channels and takes every `kSplits`-th tile. It copies each tile of
// the input, with its halo and with zeros for the padding, while it computes the tile before. The
// arithmetic therefore needs no bounds checks, and every offset in it is a constant.
namespace netlap::depthwise {

/// Coordinates along the batch, depth, height and width.
struct Point {
  int n, d, h, w;
};

constexpr int smaller(int a, int b) { return a < b ? a : b; }
constexpr int larger(int a, int b) { return a > b ? a : b; }
constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

/// Starts to copy `Count` elements to shared memory, or zeros if not `inside`.
template <int Count, class T>
inline void copy_async(T* to, const T* from, bool inside) {
#if __CUDA_ARCH__ >= 800
  constexpr int kBytes = Count * sizeof(T);
  const u32 address = u32(__cvta_generic_to_shared(to));
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(inside ? 16 : 0)
                 : "memory");
    return;
  } else if constexpr (kBytes >= 4) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from),
                 "n"(kBytes), "r"(inside ? kBytes : 0)
                 : "memory");
    return;
  }
#endif
  store(to, inside ? load<Count>(from) : Vector<T, Count>{});
}

/// Waits for all the copies that the block has started. All threads must call.
inline void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

/// The index arithmetic of one axis. Inputs and outputs are counted from a thread's first.
template <class A>
struct Axis : A {
  /// Inputs from one thread's first to the next thread's.
  static constexpr int kStep = A::kTile * A::kDown / A::kUp;
  /// Inputs in a block's tile.
  static constexpr int kExtent = (A::kThreads - 1) * kStep + A::kReach;
  /// The positions that the tiles of all phases cover together.
  static constexpr int kSpan = A::kTile * A::kThreads * A::kPhases;
  static constexpr int kTiles = ceil_div(A::kOutputs, kSpan) * A::kPhases;

  static int first_input(u32 tile) {
    return int(tile / A::kPhases * (kStep * A::kThreads * A::kPhases) + tile % A::kPhases) +
           A::kStart;
  }

  static int first_output(u32 tile, int thread) {
    return tile / A::kPhases * kSpan + tile % A::kPhases + thread * (A::kTile * A::kPhases);
  }

  static bool has_output(int position) {
    return A::kOutputs % kSpan == 0 || position < A::kOutputs;
  }

  /// The tap that joins an input to an output, or -1.
  static constexpr int tap_between(int input, int output) {
    return quotient(input * A::kUp - output * A::kDown + A::kLead, A::kDilation, A::kTaps);
  }

  /// The input that a tap joins to an output, or -1.
  static constexpr int input_of(int output, int tap) {
    return quotient(output * A::kDown + tap * A::kDilation - A::kLead, A::kUp, A::kReach);
  }

 private:
  static constexpr int quotient(int value, u32 divisor, u32 limit) {
    return u32(value) < limit * divisor && u32(value) % divisor == 0 ? u32(value) / divisor : -1;
  }
};

/// A block's tile of one tensor in shared memory, as [n][d][h][w][Channels] with the axes' pitches.
/// The tensor has `AllChannels`, and is copied `Chunk` elements at a time.
template <class T, int Threads, int AllChannels, int Channels, int Chunk, class N, class D, class H,
          class W>
struct SharedTile {
  /// A thread copies down a column of the tile, so that it works out few addresses.
  static void fetch(T* tile, const T* tensor, Point origin, int first_channel) {
    constexpr u32 kChunks = Channels / Chunk;
    constexpr int kColumns = N::kExtent * D::kExtent * W::kExtent * kChunks;
    constexpr u32 kRowsAtOnce = larger(1, smaller(Threads / kColumns, H::kExtent));
    NO_UNROLL for (u32 i = threadIdx.x; i < kColumns * kRowsAtOnce; i += Threads) {
      const int channel = i % kChunks * Chunk;
      const int w = i / kChunks % W::kExtent;
      const int h = i / (kChunks * W::kExtent) % kRowsAtOnce;
      const int d = i / (kChunks * W::kExtent * kRowsAtOnce) % D::kExtent;
      const int n = i / (kChunks * W::kExtent * kRowsAtOnce * D::kExtent) % N::kExtent;
      const Point at{origin.n + n, origin.d + d * D::kPhases, origin.h + h * H::kPhases,
                     origin.w + w * W::kPhases};
      const bool inside = u32(at.n) < N::kInputs && u32(at.d) < D::kInputs &&
                          u32(at.w) < W::kInputs &&
                          (AllChannels % Channels == 0 || first_channel + channel < AllChannels);
      const int position = ((at.n * D::kInputs + at.d) * H::kInputs + at.h) * W::kInputs + at.w;
      const T* from = tensor + i64(position) * AllChannels + (first_channel + channel);
      T* to = tile + offset_of({n, d, 0, w}) + channel;
      _Pragma("unroll 32") for (int row = 0; row < H::kExtent; row += kRowsAtOnce) {
        if (H::kExtent % kRowsAtOnce != 0 && h + row >= H::kExtent) break;
        copy_async<Chunk>(to + offset_along<H>(h + row),
                          from + row * (i64(H::kPhases) * W::kInputs * AllChannels),
                          inside && u32(at.h + row * H::kPhases) < H::kInputs);
      }
    }
  }

  /// Each thread's inputs may start a little further on than the pitch says, in other banks.
  template <class A>
  static constexpr int offset_along(u32 i) {
    return i * A::kPitch + i / A::kStep * A::kSkew;
  }

  static constexpr int offset_of(Point at) {
    return offset_along<N>(at.n) + offset_along<D>(at.d) + offset_along<H>(at.h) +
           offset_along<W>(at.w);
  }

  /// Where the inputs of a thread with these coordinates begin.
  static int start_of(Point thread) {
    return thread.n * offset_along<N>(N::kStep) + thread.d * offset_along<D>(D::kStep) +
           thread.h * offset_along<H>(H::kStep) + thread.w * offset_along<W>(W::kStep);
  }

  /// Converts `Count` channels of each of a row's first `Length` positions.
  template <int Length, int Count>
  static void read_row(const T* first, int d, int h, float (&row)[Length][Count]) {
    constexpr int kPiece = smaller(Count & -Count, 16 / sizeof(T));
    UNROLL for (int w = 0; w < Length; ++w) {
      UNROLL for (int c = 0; c < Count; c += kPiece) {
        const auto piece = load<kPiece>(first + offset_of({0, d, h, w}) + c);
        UNROLL for (int j = 0; j < kPiece; ++j) row[w][c + j] = piece[j];
      }
    }
  }
};

template <class Element, class Block, class Batch, class Depth, class Height, class Width>
struct Tiling : Block {
  using T = Element;
  using N = Axis<Batch>;
  using D = Axis<Depth>;
  using H = Axis<Height>;
  using W = Axis<Width>;

  /// The threads that work on the same channels.
  static constexpr int kTeam = N::kThreads * D::kThreads * H::kThreads * W::kThreads;
  static constexpr int kThreads = kTeam * Block::kLanes;
  static constexpr int kTiles = N::kTiles * D::kTiles * H::kTiles * W::kTiles;
  static constexpr int kResults = D::kTile * H::kTile * W::kTile;  ///< positions of a thread
  static constexpr int kTaps = D::kTaps * H::kTaps * W::kTaps;
  static constexpr int kBlockOutputs = Block::kLanes * Block::kVector;
  static constexpr int kBlockInputs = kBlockOutputs / Block::kGroupOutputs * Block::kGroupInputs;
  static constexpr int kThreadInputs =
      ceil_div(Block::kVector, Block::kGroupOutputs) * Block::kGroupInputs;
  static constexpr int kChannelBlocks = ceil_div(Block::kOutputChannels, kBlockOutputs);
  static constexpr int kStages = Block::kSplits < kTiles ? 2 : 1;

  using Input =
      SharedTile<T, kThreads, Block::kInputChannels, kBlockInputs, Block::kInputChunk, N, D, H, W>;

  /// Which of the block's channel vectors this thread works on.
  static int lane() { return threadIdx.x % Block::kLanes; }

  /// The coordinates of a member of a team within the block's tile.
  static Point member(int number = threadIdx.x / Block::kLanes) {
    return coordinates<N::kThreads, D::kThreads, H::kThreads, W::kThreads>(number);
  }

  /// The last tile comes first, since the kernel before has left that end in the cache.
  static Point tile(int number) {
    return coordinates<N::kTiles, D::kTiles, H::kTiles, W::kTiles>(kTiles - 1 - number);
  }

  static Point first_input(Point tile) {
    return {N::first_input(tile.n), D::first_input(tile.d), H::first_input(tile.h),
            W::first_input(tile.w)};
  }

  static Point first_output(Point tile, Point thread) {
    return {N::first_output(tile.n, thread.n), D::first_output(tile.d, thread.d),
            H::first_output(tile.h, thread.h), W::first_output(tile.w, thread.w)};
  }

  /// Where this thread's inputs begin in the block's tile.
  static int input_offset() {
    return Input::start_of(member()) +
           u32(lane() * Block::kVector) / Block::kGroupOutputs * Block::kGroupInputs;
  }

  /// Which of a thread's input channels is the `i`-th in the group of its output channel `v`.
  static constexpr int input_channel(int v, int i) {
    return v / Block::kGroupOutputs * Block::kGroupInputs + i;
  }

  template <u32 Images, u32 Planes, u32 Rows, u32 Columns>
  static Point coordinates(u32 flat) {
    return {Images == 1 ? 0 : int(flat / (Planes * Rows * Columns)),
            int(flat / (Rows * Columns) % Planes), int(flat / Columns % Rows), int(flat % Columns)};
  }
};

/// Takes a block through its tiles, which alternate between two buffers at the start of shared
/// memory. `fetch(buffer, tile)` starts the copies for one tile.
template <class P>
class DoubleBuffer {
 public:
  static constexpr int kBytes = P::kStages * P::kBufferBytes;

  template <class Fetch>
  DoubleBuffer(int split, Fetch fetch) : split_(split) {
    fetch(buffer_of(0), P::tile(split));
  }

  /// Waits for the next tile, and starts to fetch the one after it. False if there is no next tile.
  /// All threads must call.
  template <class Fetch>
  bool next(Fetch fetch) {
    ++step_;
    if (P::kStages == 1 ? step_ > 0 : number() >= P::kTiles) return false;
    await_copies();  // which also says that all threads are done with the other buffer
    if (P::kStages > 1 && number() + P::kSplits < P::kTiles) {
      fetch(buffer_of(step_ + 1), P::tile(number() + P::kSplits));
    }
    return true;
  }

  Point tile() const { return P::tile(number()); }
  typename P::T* buffer() const { return buffer_of(step_); }

 private:
  int number() const { return split_ + step_ * P::kSplits; }

  static typename P::T* buffer_of(u32 step) {
    return reinterpret_cast<typename P::T*>(dynamic_shared() + step % P::kStages * P::kBufferBytes);
  }

  int split_;
  int step_ = -1;
};

}  // namespace netlap::depthwise
