#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace netlap::cpu {

/// The indices from `first` to just before `first + count`.
struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
  /// At most `size` of its indices, from `start` on.
  Range part(int64_t start, int64_t size) const { return {start, std::min(size, end() - start)}; }
};

/// Several axes of a tensor, counted through as one index.
class Walk {
 public:
  Walk() = default;
  Walk(int64_t size, int64_t stride) { add(size, stride); }

  /// Adds an axis inside the others.
  Walk& add(int64_t size, int64_t stride);

  int64_t size() const { return size_; }
  Range all() const { return {0, size_}; }
  /// A run is a stretch of the innermost axis.
  int64_t run_length() const { return inner_.size; }
  int64_t run_stride() const { return inner_.stride; }
  bool is_contiguous() const { return outer_.empty() && inner_.stride == 1; }

  /// Equal for walks that are equal.
  std::string text() const;

  int64_t offset(int64_t index) const;
  /// Writes `range.count` of them.
  void offsets(Range range, int64_t* result) const;

  /// Calls `visit(offset, position in the range, length)` for the runs that make up the range.
  template <class Visit>
  void for_each_run(Range range, Visit visit) const {
    int64_t length = inner_.size - range.first % inner_.size;
    for (int64_t done = 0; done < range.count; done += length, length = inner_.size) {
      visit(offset(range.first + done), done, std::min(length, range.count - done));
    }
  }

 private:
  struct Axis {
    int64_t size = 1;
    int64_t stride = 1;
  };

  std::vector<Axis> outer_;
  Axis inner_;
  int64_t size_ = 1;
};

/// A tensor seen as a batch of matrices. Axes may overlap in memory, so the windows of a
/// convolution are the rows of a matrix without being copied.
struct Matrix {
  Walk batch;
  Walk rows;
  Walk columns;
  int64_t offset = 0;

  int64_t start(int64_t index) const { return offset + batch.offset(index); }
};

/// Copies a block of the matrix at `from` into rows that start `stride` apart.
template <class T>
void gather(const T* from, const Walk& rows, Range row_range, const Walk& columns,
            Range column_range, T* to, int64_t stride);

}  // namespace netlap::cpu
