// What the kernels of offer_indexing.cpp share.
#ifndef NETLAP_INDEXING_CUH
#define NETLAP_INDEXING_CUH

/// Counts a negative index from the end. One that is out of range is reported and reads as zero.
inline i64 checked_index(i64 index, i64 size, unsigned* fault) {
  if (index >= -size && index < size) return index < 0 ? index + size : index;
  *fault = kIndexOutOfRange;
  return 0;
}

struct alignas(16) Entry {
  u64 key;
  i64 position;
};

/// Keys compare as their values do, with NaN the largest and the two zeros equal.
template <class T>
inline u64 sort_key(T value) {
  constexpr u64 kSign = 1ULL << 63;
  if constexpr (scalar::kIsFloat<T>) {
    if (value != value) return ~0ULL;
    const f64 wide = value == 0 ? 0.0 : f64(value);
    u64 bits;
    memcpy(&bits, &wide, sizeof bits);
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  } else {
    return scalar::kIsSigned<T> ? u64(i64(value)) ^ kSign : u64(value);
  }
}

template <class Index>
inline Index first_not_below(const Entry* sorted, Index low, Index high, u64 key) {
  while (low < high) {
    const Index middle = low + (high - low) / 2;
    if (sorted[middle].key < key) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

/// Where entry `self` of a line of `Size` goes when sorted runs of length `Run`, a power of two,
/// are merged into ones of length `Merged`. Among equal keys, those of earlier runs stay ahead.
template <class Index, Index Size, Index Run, Index Merged>
inline Index merged_place(const Entry* line, Index self) {
  // A search waits for each of its loads, so this many runs are searched in step.
  constexpr int kTogether = 16;
  const u64 key = line[self].key;
  const auto is_ahead = [&](Index i) {
    const u64 other = line[scalar::min<Index>(i, Size - 1)].key;
    return (i < Size) & ((other < key) | ((other == key) & (i < self)));
  };
  const Index begin = self / Merged * Merged;
  const Index end = scalar::min<Index>(begin + Merged, Size);
  Index place = begin;
  NO_UNROLL for (Index low = begin; low < end; low += kTogether * Run) {
    Index ahead[kTogether] = {};
    NO_UNROLL for (Index step = Run / 2; step > 0; step /= 2) {
      UNROLL for (int r = 0; r < kTogether; ++r) {
        ahead[r] += is_ahead(low + r * Run + ahead[r] + step - 1) ? step : 0;
      }
    }
    UNROLL for (int r = 0; r < kTogether; ++r) {
      place += ahead[r] + is_ahead(low + r * Run + ahead[r]);
    }
  }
  return place;
}

/// Combines the values of the block's earlier threads. All its threads must call.
template <int Threads, class T, class Combine>
inline T before_this_thread(T value, T identity, Combine combine) {
  __shared__ T values[Threads];
  values[threadIdx.x] = value;
  __syncthreads();
  T total = identity;
  for (unsigned i = 0; i < threadIdx.x; ++i) total = combine(total, values[i]);
  return total;
}

#endif
