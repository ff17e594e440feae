#include "runtime/execute/hazards.h"

#include <algorithm>
#include <bitset>
#include <map>
#include <utility>

namespace netlap {
namespace {

/// Who last wrote each byte of an address space, and who has read it since.
class AccessMap {
 public:
  void read(int64_t begin, int64_t end, int launch, std::vector<int>& conflicts) {
    const auto last = split(end);
    size_t visited = 0;
    for (auto segment = split(begin); segment != last; ++segment) {
      // Counting a read as a write orders more than it must, but clears the range's history.
      // Thousands of overlapping reads would otherwise cost their square.
      if (++visited > kCrowd || segment->second.readers.size() > kCrowd) {
        write(begin, end, launch, conflicts);
        return;
      }
      conflicts.push_back(segment->second.writer);
      segment->second.readers.push_back(launch);
    }
  }

  void write(int64_t begin, int64_t end, int launch, std::vector<int>& conflicts) {
    if (begin == end) return;
    const auto last = split(end);
    for (auto segment = split(begin); segment != last; segment = segments_.erase(segment)) {
      const Users& users = segment->second;
      conflicts.push_back(users.writer);
      conflicts.insert(conflicts.end(), users.readers.begin(), users.readers.end());
    }
    segments_[begin].writer = launch;
  }

 private:
  static constexpr size_t kCrowd = 128;

  struct Users {
    int writer = -1;
    std::vector<int> readers;
  };

  std::map<int64_t, Users>::iterator split(int64_t address) {
    const auto holder = std::prev(segments_.upper_bound(address));
    return segments_.try_emplace(address, holder->second).first;
  }

  std::map<int64_t, Users> segments_ = {{0, {}}};
};

/// Drops edges that follow from others. Looks a fixed distance back, to stay linear.
void drop_implied(std::vector<std::vector<int>>& edges) {
  constexpr int kReach = 1024;
  std::vector<std::bitset<kReach>> ancestors(edges.size());  // bit d: the launch d places back
  for (int launch = 0; launch < std::ssize(edges); ++launch) {
    std::vector<int> kept;
    for (auto earlier = edges[launch].rbegin(); earlier != edges[launch].rend(); ++earlier) {
      const int distance = launch - *earlier;
      if (distance < kReach) {
        if (ancestors[launch][distance]) continue;
        ancestors[launch] |= ancestors[*earlier] << distance;
        ancestors[launch].set(distance);
      }
      kept.push_back(*earlier);
    }
    edges[launch].assign(kept.rbegin(), kept.rend());
  }
}

std::vector<int64_t> base_addresses(const Program& program, Sharing sharing) {
  std::vector<int64_t> bases;
  int64_t next = program.arena_bytes;
  for (const Buffer& buffer : program.buffers) {
    const bool placed = sharing == Sharing::Arena && buffer.in_arena();
    bases.push_back(placed ? buffer.offset : next);
    if (!placed) next += buffer.bytes;
  }
  return bases;
}

}  // namespace

std::vector<std::vector<int>> find_hazards(const Program& program, Sharing sharing) {
  const std::vector<int64_t> bases = base_addresses(program, sharing);
  const auto address = [&](const Operand& operand, int64_t element) {
    return bases[operand.buffer] + element * size_of(operand.view.dtype);
  };
  AccessMap map;
  int last_side_effect = -1;
  std::vector<std::vector<int>> edges(program.launches.size());
  for (int i = 0; i < std::ssize(edges); ++i) {
    const Launch& launch = program.launches[i];
    std::vector<int>& found = edges[i];
    for (const Operand& in : launch.inputs) {
      const Buffer::Kind kind = program.buffers[in.buffer].kind;
      if (kind == Buffer::Kind::Constant || kind == Buffer::Kind::Input) continue;
      map.read(address(in, in.view.first()), address(in, in.view.end()), i, found);
    }
    for (const Operand& out : launch.outputs) {
      map.write(address(out, out.view.first()), address(out, out.view.end()), i, found);
    }
    if (const int scratch = launch.workspace; scratch >= 0) {
      map.write(bases[scratch], bases[scratch] + program.buffers[scratch].bytes, i, found);
    }
    if (launch.has_side_effects) found.push_back(std::exchange(last_side_effect, i));
    std::erase_if(found, [&](int other) { return other < 0 || other == i; });
    std::ranges::sort(found);
    found.erase(std::unique(found.begin(), found.end()), found.end());
  }
  drop_implied(edges);
  return edges;
}

}  // namespace netlap
