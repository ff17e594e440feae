#include "runtime/execute/plan_memory.h"

#include <gmock/gmock.h>

#include <bitset>
#include <random>

#include "runtime/execute/hazards.h"

namespace netlap {
namespace {

using Kind = Buffer::Kind;
using Edges = std::vector<std::vector<int>>;

Operand part(int buffer, int64_t begin, int64_t size) {
  return {buffer, {DType::U8, {size}, {1}, begin}};
}

Operand add_buffer(Program& program, int64_t bytes, Kind kind = Kind::Temporary) {
  program.buffers.push_back({.kind = kind, .bytes = bytes});
  return part(static_cast<int>(program.buffers.size()) - 1, 0, bytes);
}

Operand add_launch(Program& program, std::vector<Operand> inputs, int64_t bytes,
                   Kind kind = Kind::Temporary) {
  const Operand output = add_buffer(program, bytes, kind);
  program.launches.push_back({.inputs = std::move(inputs), .outputs = {output}});
  return output;
}

/// Launches read parts of earlier results, and some overwrite parts of a variable. With `crowded`,
/// each also reads the first result.
Program random_program(int seed, int launches, bool crowded) {
  std::mt19937 random(seed);
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
  const auto part_of = [&](const Operand& whole) {
    const int64_t begin = below(whole.view.count());
    return part(whole.buffer, begin, 1 + below(whole.view.count() - begin));
  };
  Program program;
  const Operand variable = add_buffer(program, 1000, Kind::Variable);
  std::vector<Operand> known = {variable, add_buffer(program, 700, Kind::Input)};
  known.push_back(add_launch(program, {known[1]}, 5000));
  while (std::ssize(program.launches) < launches) {
    const Operand recent = known[known.size() - 1 - below(3)];
    const Operand any = crowded ? known[2] : known[below(std::ssize(known))];
    known.push_back(add_launch(program, {part_of(recent), part_of(any)}, 1 + below(2000),
                               below(10) == 0 ? Kind::Output : Kind::Temporary));
    if (below(5) == 0) program.launches.back().outputs.push_back(part_of(variable));
    if (below(5) == 0) program.launches.back().workspace = add_buffer(program, 900).buffer;
  }
  return program;
}

struct Access {
  int launch;
  int buffer;
  int64_t begin;
  int64_t end;
  bool writes;
};

std::vector<Access> accesses_of(const Program& program) {
  std::vector<Access> accesses;
  for (int i = 0; i < std::ssize(program.launches); ++i) {
    const Launch& launch = program.launches[i];
    const auto add = [&](const Operand& operand, bool writes) {
      const Buffer& buffer = program.buffers[operand.buffer];
      const int64_t base = buffer.in_arena() ? buffer.offset : program.arena_bytes;
      accesses.push_back(
          {i, operand.buffer, base + operand.view.first(), base + operand.view.end(), writes});
    };
    for (const Operand& input : launch.inputs) add(input, false);
    for (const Operand& output : launch.outputs) add(output, true);
    if (launch.workspace >= 0) add(part(launch.workspace, 0, 900), true);
  }
  return accesses;
}

/// Conflicting accesses are ordered by the edges, so every valid order acts as the listed one.
void expect_conflicts_ordered(const Program& program) {
  std::vector<std::bitset<400>> before(program.launches.size());
  for (size_t i = 0; i < before.size(); ++i) {
    for (const int earlier : program.launches[i].after) (before[i] |= before[earlier]).set(earlier);
  }
  const std::vector<Access> accesses = accesses_of(program);
  for (const Access& a : accesses) {
    for (const Access& b : accesses) {
      if (a.launch < b.launch && (a.writes || b.writes) && a.begin < b.end && b.begin < a.end) {
        ASSERT_TRUE(before[b.launch][a.launch]) << a.launch << " and " << b.launch;
      }
    }
  }
}

/// In the listed order, no two buffers that are alive together share a byte.
void expect_live_buffers_apart(const Program& program) {
  const int count = static_cast<int>(program.buffers.size());
  std::vector<int> first(count, INT_MAX);
  std::vector<int> last(count, -1);
  for (const Access& access : accesses_of(program)) {
    const Kind kind = program.buffers[access.buffer].kind;
    first[access.buffer] = kind == Kind::Input ? 0 : std::min(first[access.buffer], access.launch);
    last[access.buffer] = kind == Kind::Temporary ? access.launch : INT_MAX;
  }
  for (int i = 1; i < count; ++i) {
    const Buffer& a = program.buffers[i];
    ASSERT_TRUE(a.offset % kBufferAlignment == 0 && a.offset + a.bytes <= program.arena_bytes);
    for (int j = 1; j < i; ++j) {
      const Buffer& b = program.buffers[j];
      if (first[i] > last[j] || first[j] > last[i]) continue;
      ASSERT_TRUE(a.offset + a.bytes <= b.offset || b.offset + b.bytes <= a.offset)
          << i << ", " << j;
    }
  }
}

TEST(PlanMemory, RandomProgramsAreSafeInEveryValidOrder) {
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Program program =
        seed < 4 ? random_program(seed, 400, true) : random_program(seed, seed / 3, false);
    plan_memory(program, seed % 2 == 0 ? Concurrency::Serial : Concurrency::Branches);
    expect_conflicts_ordered(program);
    expect_live_buffers_apart(program);
  }
}

TEST(PlanMemory, AChainNeedsTwoBuffers) {
  Program program;
  Operand last = add_launch(program, {}, 1024);
  for (int i = 0; i < 1000; ++i) last = add_launch(program, {last}, 1024);
  plan_memory(program, Concurrency::Branches);
  EXPECT_EQ(program.arena_bytes, 2048);
}

TEST(PlanMemory, BranchesCostMemoryAndSaveEdges) {
  Program program;
  const Operand x = add_buffer(program, 256, Kind::Input);
  for (int branch = 0; branch < 2; ++branch) {
    add_launch(program, {add_launch(program, {x}, 1024)}, 256, Kind::Output);
  }
  plan_memory(program, Concurrency::Serial);
  EXPECT_EQ(program.arena_bytes, 1024 + 3 * 256);
  EXPECT_EQ(find_hazards(program, Sharing::Arena), (Edges{{}, {0}, {1}, {2}}));
  plan_memory(program, Concurrency::Branches);
  EXPECT_EQ(find_hazards(program, Sharing::Arena), (Edges{{}, {0}, {}, {2}}));
}

TEST(Hazards, OnlyOverlappingAccessesWithAWriteAreOrdered) {
  Program program;
  add_buffer(program, 100, Kind::Variable);
  program.launches = {
      {.outputs = {part(0, 0, 50)}}, {.outputs = {part(0, 50, 50)}}, {.inputs = {part(0, 40, 20)}},
      {.inputs = {part(0, 0, 50)}},  {.outputs = {part(0, 90, 10)}}, {.outputs = {part(0, 45, 1)}},
  };
  EXPECT_EQ(find_hazards(program, Sharing::None), (Edges{{}, {}, {0, 1}, {0}, {1}, {2, 3}}));
}

}  // namespace
}  // namespace netlap
