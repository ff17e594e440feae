#include "runtime/execute/plan_memory.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <numeric>

#include "runtime/execute/hazards.h"

namespace netlap {
namespace {

/// Launch numbers, both ends included.
struct Interval {
  int first = INT_MAX;
  int last = -1;

  void cover(Interval other) {
    first = std::min(first, other.first);
    last = std::max(last, other.last);
  }
};

/// The stretch of the listed order beside which each launch could run, were memory not reused.
std::vector<Interval> slack_of_launches(const Program& program) {
  constexpr int kMostSlack = 6;
  const auto edges = find_hazards(program, Sharing::None);
  const int count = static_cast<int>(edges.size());
  std::vector<Interval> slack(count);
  for (int i = 0; i < count; ++i) {
    const int ready = edges[i].empty() ? 0 : edges[i].back() + 1;
    slack[i] = {std::max(ready, i - kMostSlack), std::min(i + kMostSlack, count - 1)};
    for (const int earlier : edges[i]) slack[earlier].last = std::min(slack[earlier].last, i - 1);
  }
  return slack;
}

std::vector<Interval> lifetimes(const Program& program, Concurrency concurrency) {
  // Kernels over more than this fill the device alone, so overlapping them would only cost memory.
  constexpr int64_t kSmallBytes = 128 << 20;
  const int count = static_cast<int>(program.launches.size());
  const auto slack =
      concurrency == Concurrency::Branches ? slack_of_launches(program) : std::vector<Interval>();
  std::vector<Interval> lives(program.buffers.size());
  for (int i = 0; i < count; ++i) {
    const Launch& launch = program.launches[i];
    const auto use = [&](int buffer) {
      const bool spread = !slack.empty() && program.buffers[buffer].bytes <= kSmallBytes;
      lives[buffer].cover(spread ? slack[i] : Interval{i, i});
    };
    for (const Operand& operand : launch.inputs) use(operand.buffer);
    for (const Operand& operand : launch.outputs) use(operand.buffer);
    if (launch.workspace >= 0) use(launch.workspace);
    // A collective lasts as long as its link needs, and whatever reused its operand would wait.
    if (slack.empty() || !launch.has_side_effects) continue;
    for (const Operand& operand : launch.inputs) lives[operand.buffer].cover({i, count - 1});
  }
  for (size_t i = 0; i < lives.size(); ++i) {
    if (program.buffers[i].kind == Buffer::Kind::Input) lives[i] = {0, count};
    if (program.buffers[i].kind == Buffer::Kind::Output) lives[i].cover({count, count});
  }
  return lives;
}

/// Bytes of the arena.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;
};

/// Keeps `ranges` ascending, and joins those that touch.
void add_range(std::vector<Range>& ranges, Range added) {
  const auto first = std::ranges::lower_bound(ranges, added.begin, {}, &Range::end);
  const auto last = std::ranges::upper_bound(ranges, added.end, {}, &Range::begin);
  if (first < last)
    added = {std::min(added.begin, first->begin), std::max(added.end, last[-1].end)};
  ranges.insert(ranges.erase(first, last), added);
}

/// Which bytes are taken when, as a segment tree over the launches. Buffers that lie side by side
/// count as one range, so placing another stays quick however many are alive.
class Occupancy {
 public:
  explicit Occupancy(int launches)
      : whole_{0, launches}, periods_(2 * std::bit_ceil(launches + 1U)) {}

  /// Takes the start of the tightest gap that is free throughout `life`.
  int64_t place(Interval life, int64_t bytes) {
    std::vector<Range> taken;
    visit(1, whole_, life, [&](const Period& period, bool is_inside) {
      std::ranges::copy(is_inside ? period.ever : period.throughout, std::back_inserter(taken));
    });
    std::ranges::sort(taken, {}, &Range::begin);
    int64_t top = 0;
    int64_t best = -1;
    int64_t best_gap = INT64_MAX;
    for (const Range& range : taken) {
      if (const int64_t gap = range.begin - top; gap >= bytes && gap < best_gap) {
        best = top;
        best_gap = gap;
      }
      top = std::max(top, range.end);
    }
    const int64_t begin = best >= 0 ? best : top;
    visit(1, whole_, life, [&](Period& period, bool is_inside) {
      add_range(period.ever, {begin, begin + bytes});
      if (is_inside) add_range(period.throughout, {begin, begin + bytes});
    });
    return begin;
  }

 private:
  /// A buffer is recorded in the longest periods that lie inside its life, and in those above them.
  struct Period {
    std::vector<Range> throughout;
    std::vector<Range> ever;
  };

  template <class Visitor>
  void visit(size_t index, Interval span, Interval life, const Visitor& visitor) {
    if (span.last < life.first || life.last < span.first) return;
    const bool is_inside = life.first <= span.first && span.last <= life.last;
    visitor(periods_[index], is_inside);
    if (is_inside) return;
    const int middle = std::midpoint(span.first, span.last);
    visit(2 * index, {span.first, middle}, life, visitor);
    visit(2 * index + 1, {middle + 1, span.last}, life, visitor);
  }

  Interval whole_;
  std::vector<Period> periods_;
};

}  // namespace

void plan_memory(Program& program, Concurrency concurrency) {
  const std::vector<Interval> lives = lifetimes(program, concurrency);
  std::vector<int> largest_first(program.buffers.size());
  std::iota(largest_first.begin(), largest_first.end(), 0);
  std::ranges::stable_sort(largest_first, std::greater(),
                           [&](int buffer) { return program.buffers[buffer].bytes; });
  Occupancy occupancy(static_cast<int>(program.launches.size()));
  program.arena_bytes = 0;
  for (const int index : largest_first) {
    Buffer& buffer = program.buffers[index];
    if (!buffer.in_arena() || buffer.bytes == 0 || lives[index].last < 0) continue;
    const int64_t bytes = round_up(buffer.bytes, kBufferAlignment);
    buffer.offset = occupancy.place(lives[index], bytes);
    program.arena_bytes = std::max(program.arena_bytes, buffer.offset + bytes);
  }
  auto edges = find_hazards(program, Sharing::Arena);
  for (size_t i = 0; i < edges.size(); ++i) program.launches[i].after = std::move(edges[i]);
}

}  // namespace netlap
