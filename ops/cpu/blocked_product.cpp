// A matrix product in blocks that stay in the second-level cache and tiles that stay in registers.
// b is packed into panels one tile wide; a is read where it lies if its rows have long enough runs.
// Tiles whose rows of a are all zero, as a capacity's padding is, are not multiplied.
#include <algorithm>
#include <array>
#include <atomic>

#include "ops/cpu/product.h"
#include "runtime/base/thread_pool.h"

namespace netlap::cpu {
namespace {

constexpr int64_t kBlockRows = 32 * kTileRows;
constexpr int64_t kBlockColumns = 512;
constexpr int64_t kBlockDepth = 384;
// Not a power of two, so that packed rows fall into different cache sets.
constexpr int64_t kPackedRowStride = kBlockDepth + 16;

/// The size of equal pieces of `total` that are at most `limit` and a multiple of `unit`.
int64_t even_size(int64_t total, int64_t limit, int64_t unit) {
  return round_up(ceil_div(total, ceil_div(total, limit)), unit);
}

/// Without an early exit, so that it is vectorised.
template <class T, class Predicate>
int32_t count_where(const T* values, int64_t count, Predicate holds) {
  int32_t found = 0;
  for (int64_t i = 0; i < count; ++i) found += holds(values[i]) ? 1 : 0;
  return found;
}

/// Nearly always, the first element of a row settles it.
template <class T>
bool is_zero(const TileProduct<T>& tile, int64_t row) {
  return std::all_of(tile.runs, tile.runs + tile.run_count, [&](const Run& run) {
    const T* first = tile.a + tile.a_rows[row] + run.offset;
    return *first == 0 && count_where(first, run.length, [](T x) { return x != 0; }) == 0;
  });
}

/// What one thread keeps about the block that it works on.
template <class T>
struct Block {
  alignas(64) std::array<T, kBlockDepth * kMaxTileColumns> panel;
  alignas(64) std::array<T, kBlockRows * kPackedRowStride> packed_a;
  std::array<int64_t, kBlockRows> a_rows;
  std::array<int64_t, kBlockRows> c_rows;
  std::array<Run, kBlockDepth> runs;
  std::array<bool, kBlockRows> is_zero;  ///< whether a row adds nothing to the sums

  static Block& of_this_thread() {
    thread_local const std::unique_ptr<Block> block = std::make_unique_for_overwrite<Block>();
    return *block;
  }
};

template <class T>
class BlockedMultiplier final : public Multiplier<T> {
 public:
  BlockedMultiplier(Product product, const ProductKernels<T>& kernels)
      : p_(std::move(product)), kernels_(kernels) {
    if (p_.activation && p_.activation != Fn::Relu) {
      activate_ = applier(*p_.activation, dtype_of<T>(), dtype_of<T>());
    }
  }

  int64_t packed_size() const override { return flag_offset() + kernels_.lanes; }
  bool rereads_b() const override { return p_.c.rows.size() > kBlockRows; }

  void pack(const T* b, T* packed) const override {
    const Range columns = p_.b.columns.all();
    const int64_t panels = ceil_div(columns.count, panel_width());
    const int64_t grain = ceil_div(kThreadWork / 16, depth() * panel_width());
    std::atomic<bool> is_finite = true;
    parallel_for(p_.c.batch.size() * panels, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Range panel = columns.part(i % panels * panel_width(), panel_width());
        T* to = packed + panel_offset(i / panels, panel.first);
        pack_panel(b + p_.b.start(i / panels), p_.b.rows.all(), panel, to);
        const auto spoils_zero = [](T x) { return x * 0 != 0; };
        if (count_where(to, depth() * padded(panel.count), spoils_zero) > 0) is_finite = false;
      }
    });
    packed[flag_offset()] = is_finite ? 1 : 0;
  }

  void run(const ProductOperands<T>& operands) const override {
    const Range rows = p_.c.rows.all();
    const Range columns = p_.c.columns.all();
    int64_t height = even_size(rows.count, kBlockRows, kTileRows);
    int64_t width = even_size(columns.count, kBlockColumns, panel_width());
    const auto down = [&] { return ceil_div(rows.count, height); };
    const auto across = [&] { return ceil_div(columns.count, width); };
    const auto blocks = [&] { return p_.c.batch.size() * down() * across(); };
    const auto work = [&] { return height * std::min(width, columns.count) * depth(); };
    while (blocks() < 8 * (thread_count() - 1) && work() > 2 * kThreadWork) {
      if (width > panel_width()) {
        width = round_up(width / 2, panel_width());
      } else if (height > 4 * kTileRows) {
        height = round_up(height / 2, kTileRows);
      } else {
        break;
      }
    }
    parallel_for(blocks(), ceil_div(kThreadWork, work()), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        run_block(operands, i / (down() * across()), rows.part(i % down() * height, height),
                  columns.part(i / down() % across() * width, width));
      }
    });
  }

 private:
  int64_t depth() const { return p_.b.rows.size(); }
  int64_t panel_width() const { return kernels_.lanes * kernels_.vectors; }
  int64_t padded(int64_t columns) const { return round_up(columns, kernels_.lanes); }

  int64_t panel_offset(int64_t matrix, int64_t column) const {
    return (matrix * padded(p_.b.columns.size()) + column) * depth();
  }

  /// After the panels comes 1 if all of b is finite, so that zero times it is zero.
  int64_t flag_offset() const { return panel_offset(p_.c.batch.size(), 0); }

  void pack_panel(const T* b, Range terms, Range columns, T* panel) const {
    const int64_t width = padded(columns.count);
    if (width > columns.count) std::fill_n(panel, terms.count * width, T(0));
    gather(b, p_.b.rows, terms, p_.b.columns, columns, panel, width);
  }

  /// A tile product with only a's part filled in.
  TileProduct<T> locate_a(const T* a, Range rows, Range terms, Block<T>& block) const {
    const Walk& along = p_.a.columns;
    TileProduct<T> tile{a, block.a_rows.data(), block.runs.data(), 0};
    if (along.run_stride() == 1 && along.run_length() >= std::min<int64_t>(depth(), 3)) {
      p_.a.rows.offsets(rows, block.a_rows.data());
      along.for_each_run(terms, [&](int64_t offset, int64_t /*at*/, int64_t length) {
        block.runs[tile.run_count++] = {offset, length};
      });
      return tile;
    }
    gather(a, p_.a.rows, rows, along, terms, block.packed_a.data(), kPackedRowStride);
    for (int64_t i = 0; i < rows.count; ++i) block.a_rows[i] = i * kPackedRowStride;
    block.runs[tile.run_count++] = {0, terms.count};
    tile.a = block.packed_a.data();
    return tile;
  }

  void run_block(const ProductOperands<T>& in, int64_t matrix, Range rows, Range columns) const {
    Block<T>& block = Block<T>::of_this_thread();
    p_.c.rows.offsets(rows, block.c_rows.data());
    const int64_t step = even_size(depth(), kBlockDepth, 1);
    for (int64_t term = 0; term < depth(); term += step) {
      const Range terms = p_.b.rows.all().part(term, step);
      const bool last = terms.end() == depth();
      TileProduct<T> tile = locate_a(in.a + p_.a.start(matrix), rows, terms, block);
      const bool may_skip = in.packed_b && in.packed_b[flag_offset()] == 1;
      for (int64_t i = 0; i < rows.count; ++i) block.is_zero[i] = may_skip && is_zero(tile, i);
      tile.c = in.c + p_.c.start(matrix);
      tile.c_rows = block.c_rows.data();
      tile.addend = term > 0 ? tile.c : in.residual ? in.residual + p_.c.start(matrix) : nullptr;
      tile.relu = last && p_.activation == Fn::Relu;
      for (int64_t column = columns.first; column < columns.end(); column += panel_width()) {
        const Range panel = columns.part(column, panel_width());
        if (in.packed_b) {
          tile.b = in.packed_b + panel_offset(matrix, column) + term * padded(panel.count);
        } else {
          pack_panel(in.b + p_.b.start(matrix), terms, panel, block.panel.data());
          tile.b = block.panel.data();
        }
        if (last && in.bias) tile.bias = in.bias + matrix * p_.bias_stride + column;
        tile.upcoming =
            in.packed_b ? panel_after(in.packed_b, matrix, terms, column, columns) : nullptr;
        run_panel(tile, terms.count, std::span(block.is_zero).first(rows.count), panel,
                  last ? activate_ : nullptr);
      }
    }
  }

  /// The packed panel that `run_block` takes next, or else the first of the block beside this one.
  /// Null if there is no whole one.
  const T* panel_after(const T* packed, int64_t matrix, Range terms, int64_t column,
                       Range columns) const {
    int64_t term = terms.first;
    column += panel_width();
    if (column >= columns.end()) {
      term = terms.end() < depth() ? terms.end() : 0;
      if (term > 0) column = columns.first;
    }
    if (column + panel_width() > p_.b.columns.size() || term + terms.count > depth())
      return nullptr;
    return packed + panel_offset(matrix, column) + term * panel_width();
  }

  /// `tile.c` and `tile.addend` point at column 0 of the matrix. With few rows, waiting for the
  /// weights would take as long as multiplying, so the first tiles each fetch a part of the next
  /// panel.
  void run_panel(TileProduct<T> tile, int64_t terms, std::span<const bool> is_zero, Range columns,
                 ApplyLanes activate) const {
    int64_t rows = std::ssize(is_zero);
    if (!p_.c.columns.is_contiguous() || padded(columns.count) > columns.count) {
      run_ragged_panel(tile, rows, columns, activate);
      return;
    }
    tile.c += columns.first;
    if (tile.addend) tile.addend += columns.first;
    const int64_t vectors = columns.count / kernels_.lanes;
    const int64_t runs = tile.run_count;
    for (int64_t height = 0, parts = 1; rows > 0; rows -= height, ++parts) {
      // Two middling tiles keep the arithmetic units busier than a full one and a sliver.
      height = rows >= 2 * kTileRows ? kTileRows : even_size(rows, kTileRows, 1);
      tile.run_count =
          std::ranges::all_of(is_zero.last(rows).first(height), std::identity()) ? 0 : runs;
      kernels_.tile(height, vectors)(tile);
      for (int64_t i = 0; activate && i < height; ++i) {
        activate({tile.c + tile.c_rows[i]}, tile.c + tile.c_rows[i], columns.count);
      }
      tile.a_rows += height;
      tile.c_rows += height;
      if (tile.upcoming) {
        tile.upcoming = parts < kernels_.vectors ? tile.upcoming + terms * kernels_.lanes : nullptr;
      }
    }
  }

  /// For columns that are not whole vectors: each tile passes through a buffer whose rows are.
  void run_ragged_panel(const TileProduct<T>& whole, int64_t rows, Range columns,
                        ApplyLanes activate) const {
    const int64_t width = padded(columns.count);
    std::array<int64_t, kMaxTileColumns> offsets{};
    p_.c.columns.offsets(columns, offsets.data());
    std::array<T, kTileRows * kMaxTileColumns> buffer{};
    std::array<T, kMaxTileColumns> bias{};
    std::array<int64_t, kTileRows> buffer_rows{};
    for (int64_t i = 0; i < kTileRows; ++i) buffer_rows[i] = i * width;
    TileProduct<T> tile = whole;
    tile.c = buffer.data();
    tile.c_rows = buffer_rows.data();
    if (whole.addend) tile.addend = buffer.data();
    if (whole.bias) std::copy_n(whole.bias, columns.count, bias.begin());
    tile.bias = bias.data();
    for (int64_t row = 0; row < rows; row += kTileRows, tile.a_rows += kTileRows) {
      const int64_t height = std::min(kTileRows, rows - row);
      const auto for_each_element = [&](auto visit) {
        for (int64_t i = 0; i < height; ++i) {
          for (int64_t j = 0; j < columns.count; ++j) {
            visit(buffer[i * width + j], whole.c_rows[row + i] + offsets[j]);
          }
        }
      };
      if (whole.addend) for_each_element([&](T& value, int64_t at) { value = whole.addend[at]; });
      kernels_.tile(height, width / kernels_.lanes)(tile);
      if (activate) activate({buffer.data()}, buffer.data(), height * width);
      for_each_element([&](T value, int64_t at) { whole.c[at] = value; });
    }
  }

  Product p_;
  ProductKernels<T> kernels_;
  ApplyLanes activate_ = nullptr;  ///< an activation that the tile kernel does not have
};

}  // namespace

template <class T>
std::unique_ptr<Multiplier<T>> blocked_multiplier(Product product,
                                                  const ProductKernels<T>& kernels) {
  return std::make_unique<BlockedMultiplier<T>>(std::move(product), kernels);
}

template std::unique_ptr<Multiplier<float>> blocked_multiplier(Product,
                                                               const ProductKernels<float>&);
template std::unique_ptr<Multiplier<double>> blocked_multiplier(Product,
                                                                const ProductKernels<double>&);

}  // namespace netlap::cpu
