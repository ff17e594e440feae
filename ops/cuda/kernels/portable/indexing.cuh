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

/// Where entry `self` goes when sorted runs of length `run` are merged into ones of length
/// `merged`. Among equal keys, those of earlier runs stay ahead.
template <class Index>
inline Index merged_place(const Entry* line, Index size, Index run, Index merged, Index self) {
  const u64 key = line[self].key;
  const Index begin = self / merged * merged;
  const Index end = scalar::min(begin + merged, size);
  Index place = begin;
  for (Index low = begin; low < end; low += run) {
    const Index high = scalar::min(low + run, end);
    if (low > self) {
      place += first_not_below(line, low, high, key) - low;
    } else if (high > self) {
      place += self - low;
    } else {
      place += (key == ~0ULL ? high : first_not_below(line, low, high, key + 1)) - low;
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
