#include "ops/cuda/codegen/fused_writer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/primitives/reduce.h"

namespace netlap::cuda {
namespace {

int64_t kept_count(const Geometry& g) {
  return g.fixed_count * (g.innermost_is_fixed() ? g.width : 1);
}

// In the text, step s has the value `v<s>`, an array with one element or one for each lane `j`.
// A load is first read as `raw<s>`, unconverted, so that a batch of them takes few registers.
class Writer {
 public:
  Writer(Code& code, const FusedProblem& problem, const Geometry& geometry)
      : code_(code),
        p_(problem),
        g_(geometry),
        steps_(problem.fused.steps),
        before_(problem.fused.passes_before()),
        names_(numbered("c", std::ssize(problem.loops))),
        defined_(steps_.size()) {
    for (const Step& step : steps_) classify(step);
  }

  void write() {
    if (g_.block_per_tile) code_.open("while (tiles.next())");
    place_thread();
    const bool is_split = p_.reduces() && g_.splits > 1;
    const int last = last_pass();
    if (g_.block_per_tile) multiply_tile(p_.fused.needed_for(roots_of(last, last)));
    // What the results need besides the reductions is asked for now, to arrive during the walk.
    if (!is_split) define(loads_among(p_.fused.needed_for(reduced_roots())), false);
    if (!loops()) {
      std::vector<int> roots;
      for (int pass = 0; pass <= last; ++pass)
        std::ranges::copy(roots_of(pass, last), std::back_inserter(roots));
      code_.line("const int trip = 0;");
      load_batch(p_.fused.needed_for(roots));
      share_inputs(p_.fused.needed_for(roots));
    }
    for (int pass = 0; pass <= last; ++pass) write_pass(pass, last);
    is_split ? store_partials() : store_reduced();
    if (g_.block_per_tile) code_.close();
  }

 private:
  const Loop& inner() const { return p_.loops.back(); }
  static std::string_view wide(const Step& step) { return name_of(widened(step.dtype)); }
  std::string lane(int step) const {
    return fmt::format("v{}[{}]", step, lanes_[step] > 1 ? "j" : "0");
  }

  bool loops() const { return g_.trips > g_.batch || p_.tiled_operand; }

  std::vector<bool> loads_among(std::vector<bool> needed) const {
    for (size_t s = 0; s < needed.size(); ++s)
      needed[s] = needed[s] && steps_[s].kind == Step::Kind::Load;
    return needed;
  }

  std::vector<int> reduced_roots() const {
    std::vector<int> roots;
    for (const size_t output : outputs(true)) roots.push_back(result_of(output));
    return roots;
  }

  void classify(const Step& step) {
    bool walks = step.kind == Step::Kind::RowSum;
    bool has_lanes = step.kind == Step::Kind::Reduce && g_.innermost_is_fixed();
    if (step.kind == Step::Kind::Load) {
      walks = g_.walks(p_, step.operand);
      has_lanes = inner().strides[step.operand] != 0 || inner().paddings[step.operand];
    }
    for (const int arg : step.args) {
      if (step.kind != Step::Kind::Apply || arg < 0) break;
      walks |= walks_[arg];
      has_lanes |= lanes_[arg] > 1;
    }
    walks_.push_back(walks);
    lanes_.push_back(has_lanes ? g_.width : 1);
  }

  std::vector<int> reductions_of(int pass) const {
    std::vector<int> found;
    for (int s = 0; s < std::ssize(steps_); ++s) {
      if (steps_[s].kind == Step::Kind::Reduce && before_[s] == pass + 1) found.push_back(s);
    }
    return found;
  }

  std::vector<size_t> outputs(bool reduced) const {
    std::vector<size_t> found;
    for (size_t i = p_.inputs; i < p_.operands.size(); ++i) {
      if (p_.operands[i].is_reduced == reduced) found.push_back(i);
    }
    return found;
  }

  int result_of(size_t output) const { return p_.fused.results[output - p_.inputs]; }

  int last_pass() const {
    int last = std::max(std::ranges::max(before_) - 1, 0);
    for (const size_t output : outputs(false)) last = std::max(last, before_[result_of(output)]);
    return last;
  }

  /// Full-size outputs wait for the last pass, since one may overwrite an input.
  std::vector<int> roots_of(int pass, int last) const {
    std::vector<int> roots;
    for (const int step : reductions_of(pass)) roots.push_back(steps_[step].args[0]);
    for (const size_t output : outputs(false)) {
      if (pass == last) roots.push_back(result_of(output));
    }
    return roots;
  }

  /// Surplus threads take the last position, so that they can load and meet barriers, but not
  /// store.
  void declare_position(bool fixed, const std::string& flat, bool is_exact) {
    const int64_t count = fixed ? g_.fixed_count : g_.walk_count;
    declare_position_if(fixed, flat, is_exact ? "true" : fmt::format("{} < {}", flat, count));
  }

  void declare_position_if(bool fixed, const std::string& flat, const std::string& is_inside) {
    const char* name = fixed ? "fixed" : "walked";
    const int64_t count = fixed ? g_.fixed_count : g_.walk_count;
    code_.line("const bool {}_inside = {};", name, is_inside);
    code_.line("const Index {0} = {0}_inside ? {1} : {2};", name, flat, count - 1);
    std::vector<std::string> names;
    Shape sizes;
    for (size_t i = 0; i < p_.loops.size(); ++i) {
      if (g_.is_fixed[i] != fixed) continue;
      const bool is_innermost = i + 1 == p_.loops.size();
      names.push_back(is_innermost ? "vector" : names_[i]);
      sizes.push_back(p_.loops[i].size / (is_innermost ? g_.width : 1));
    }
    code_.declare_coordinates(name, names, sizes);
    if (g_.innermost_is_fixed() == fixed) {
      code_.line("const Index {} = vector * {};", names_.back(), g_.width);
    }
  }

  void place_thread() {
    const bool strided = g_.innermost_is_fixed();
    const char* thread = g_.has_virtual_blocks() ? "tiles.thread()" : "threadIdx.x";
    const char* block = g_.has_virtual_blocks() ? "tiles.index()" : "blockIdx.x";
    code_.line("const int member = {} {} {};", thread, strided ? '/' : '%',
               strided ? g_.fixed_threads : g_.team);
    code_.line("const int team = {} {} {};", thread, strided ? '%' : '/',
               strided ? g_.fixed_threads : g_.team);
    code_.line("const Index split = {} / {};", block, g_.fixed_blocks());
    std::string place = fmt::format("{} % {}", block, g_.fixed_blocks());
    // Rows are reduced from the last to the first, for the reason that `open_batch` gives.
    if (p_.reduces() && !strided) place = fmt::format("{} - {}", g_.fixed_blocks() - 1, place);
    declare_position(true, fmt::format("Index({}) * {} + team", place, g_.fixed_threads),
                     g_.fixed_count % g_.fixed_threads == 0);
    if (strided && p_.reduces() && !p_.tiled_operand) {
      int64_t size = 1;
      for (const Step& step : steps_) {
        if (step.kind == Step::Kind::Reduce) size = std::max(size, size_of(widened(step.dtype)));
      }
      code_.line("__shared__ u64 shared[{}];",
                 ceil_div(g_.fixed_threads * g_.team * g_.width * size, 8));
    }
  }

  /// Opens the loop over a batch. A split reduction goes from the end of its data to the start:
  /// the end is what the kernel before left in the cache, and the start what the next one wants.
  void open_batch(std::string_view trip = "trip") {
    code_.open("{}", unrolled("u", g_.batch));
    if (p_.tiles_in_registers) {
      declare_position_if(false, "Index(tiles.position(u))", "tiles.is_inside(u)");
      return;
    }
    if (p_.tiled_operand) {
      code_.line("const int row = ({} + u) * {} + member;", trip, g_.team);
      const int64_t rows = g_.trips * g_.team * (g_.block_per_tile ? g_.splits : 1);
      declare_position(false, "Index(tiles.first_row()) + row", g_.walk_count % rows == 0);
      return;
    }
    const std::string row =
        p_.reduces() && g_.splits > 1
            ? fmt::format("Index({} - trip - u) * {} + split", g_.trips - 1, g_.splits)
            : fmt::format("split * {} + trip + u", g_.trips);
    declare_position(false, fmt::format("({}) * {} + member", row, g_.team),
                     g_.trips * g_.splits * g_.team == g_.walk_count);
  }

  int64_t aligned_lanes(size_t operand) const {
    if (inner().strides[operand] != 1) return 0;
    const FusedProblem::Operand& memory = p_.operands[operand];
    int64_t aligned = std::gcd(g_.width, memory.alignment / size_of(memory.dtype));
    for (size_t i = 0; i + 1 < p_.loops.size(); ++i) {
      aligned = std::gcd(aligned, p_.loops[i].strides[operand]);
    }
    return aligned;
  }

  std::string place_in_tile() const {
    return fmt::format("tiles.at({}, team * {})", p_.tiles_in_registers ? "u" : "row", g_.width);
  }

  struct Access {
    std::string address;
    std::string condition;  ///< empty if the operand has no padding
  };

  Access access(size_t operand, bool by_lane) const {
    if (p_.overwrites_tile && operand >= p_.inputs) return {place_in_tile()};
    std::vector<std::string> positions = names_;
    if (by_lane) positions.back() = fmt::format("({} + j)", names_.back());
    const bool is_packed = p_.fused.is_packed(operand);
    std::vector<std::string> conditions;
    Shape strides;
    for (size_t i = 0; i < p_.loops.size(); ++i) {
      strides.push_back(p_.loops[i].strides[operand]);
      const std::optional<Padding>& padding = p_.loops[i].paddings[operand];
      if (!padding) continue;
      const std::string past = fmt::format("Count({} - {})", positions[i], padding->start);
      conditions.push_back(fmt::format("{} <= {}U", past, (padding->size - 1) * padding->step));
      if (padding->step > 1)
        conditions.push_back(fmt::format("{} % {}U == 0", past, padding->step));
      positions[i] = fmt::format("Index({} / {}U)", past, padding->step);
    }
    return {fmt::format("{} + {}({}){}", p_.operands[operand].pointer, is_packed ? "Count" : "",
                        offset_text(positions, strides), is_packed ? " / 8" : ""),
            join(conditions, " && ")};
  }

  void read(int s, const std::string& target) {
    const int operand = steps_[s].operand;
    if (p_.tiled_operand == operand && p_.tiles_in_registers) {
      code_.line("{} = tiles.values(u);", target);
      return;
    }
    if (p_.tiled_operand == operand) {
      code_.line("{} = load<{}>({});", target, g_.width, place_in_tile());
      return;
    }
    if (p_.fused.is_packed(operand)) {
      code_.line("{}.bits = *({});", target, access(operand, false).address);
      return;
    }
    if (steps_[s].counts) {
      code_.line("{} {}[j] = ({}) - {};", unrolled("j", lanes_[s]), target,
                 access(operand, true).address, p_.operands[operand].pointer);
      return;
    }
    const std::optional<Padding>& padding = inner().paddings[operand];
    const bool is_ragged = padding && (padding->step > 1 || padding->start % g_.width != 0 ||
                                       padding->size % g_.width != 0);
    const int64_t aligned = is_ragged ? 0 : aligned_lanes(operand);
    const auto [address, condition] = access(operand, aligned == 0);
    const std::string guard = condition.empty() ? "" : fmt::format("if ({}) ", condition);
    if (!condition.empty()) code_.line("{} = {{}};", target);
    if (aligned > 0) {
      code_.line("{}{} = load<{}, {}>({});", guard, target, lanes_[s], aligned, address);
    } else {
      code_.line("{} {}{}[j] = *({});", unrolled("j", lanes_[s]), guard, target, address);
    }
  }

  std::string raw_type(int s) const {
    if (p_.fused.is_packed(steps_[s].operand)) return "Bits";
    return fmt::format("Vector<{}, {}>", name_of(steps_[s].dtype), lanes_[s]);
  }

  std::vector<int> walking_loads(const std::vector<bool>& needed) const {
    std::vector<int> loads;
    for (int s = 0; s < std::ssize(steps_); ++s) {
      if (needed[s] && walks_[s] && steps_[s].kind == Step::Kind::Load && !is_shared(s))
        loads.push_back(s);
    }
    return loads;
  }

  bool is_shared(int s) const {
    return steps_[s].kind == Step::Kind::Load &&
           std::ranges::count(g_.shared_inputs, steps_[s].operand) > 0;
  }

  /// The teams take turns at loading the trips of the `shared_inputs`.
  void share_inputs(const std::vector<bool>& needed) {
    int64_t turn = 0;
    for (int s = 0; s < std::ssize(steps_); ++s) {
      if (!needed[s] || !is_shared(s)) continue;
      code_.line("__shared__ SharedRow<{}, {}, {}> row{};", name_of(steps_[s].dtype), lanes_[s],
                 g_.batch * g_.team, s);
      open_batch();
      code_.open("if (team == ({} + u) % {})", turn, g_.fixed_threads);
      code_.line("{} raw;", raw_type(s));
      read(s, "raw");
      code_.line("row{}.put(u * {} + member, raw);", s, g_.team);
      code_.close(2);
      turn += g_.batch;
    }
  }

  /// Before the first pass that reads one of them.
  void await_shared_inputs(const std::vector<bool>& needed) {
    for (int s = 0; s < std::ssize(steps_); ++s) {
      if (needed[s] && is_shared(s) && !std::exchange(has_shared_inputs_, true))
        code_.line("__syncthreads();");
    }
  }

  bool is_prefetched(int s) const { return g_.prefetches && p_.tiled_operand != steps_[s].operand; }

  void prefetch_batch(const std::vector<bool>& needed, std::string_view trip) {
    open_batch(trip);
    for (const int s : walking_loads(needed)) {
      if (is_prefetched(s)) read(s, fmt::format("next{}[u]", s));
    }
    code_.close();
  }

  void multiply_tile(const std::vector<bool>& needed) {
    for (const int s : walking_loads(needed)) {
      if (is_prefetched(s)) code_.line("{} next{}[{}];", raw_type(s), s, g_.batch);
    }
    if (g_.prefetches) prefetch_batch(needed, "0");
    code_.line("tiles.multiply();");
  }

  /// What comes from memory is in flight while the tile is computed.
  void load_around_multiply(const std::vector<int>& loads) {
    for (const bool is_tiled : {false, true}) {
      if (is_tiled) code_.line("tiles.multiply();");
      open_batch();
      for (const int s : loads) {
        if ((p_.tiled_operand == steps_[s].operand) == is_tiled)
          read(s, fmt::format("raw{}[u]", s));
      }
      code_.close();
    }
  }

  void load_batch(const std::vector<bool>& needed) {
    const std::vector<int> loads = walking_loads(needed);
    for (const int s : loads) code_.line("{} raw{}[{}];", raw_type(s), s, g_.batch);
    if (p_.tiles_in_registers && !g_.block_per_tile) {
      load_around_multiply(loads);
      return;
    }
    open_batch();
    for (const int s : loads) {
      if (is_prefetched(s)) {
        code_.line("raw{0}[u] = next{0}[u];", s);
      } else {
        read(s, fmt::format("raw{}[u]", s));
      }
    }
    code_.close();
    if (!g_.prefetches) return;
    code_.open("if (trip + {} < {})", g_.batch, g_.trips);
    prefetch_batch(needed, fmt::format("trip + {}", g_.batch));
    code_.close();
  }

  std::string raw_name(int s) const {
    return fmt::format("raw{}{}", s, walks_[s] && !is_shared(s) ? "[u]" : "");
  }

  std::string formula(int s) {
    const Step& step = steps_[s];
    if (step.kind == Step::Kind::Literal) {
      return fmt::format("from_bits<{}>({:#x}ULL)", wide(step), step.bits);
    }
    if (step.kind == Step::Kind::Load) return raw_name(s) + "[j]";
    const int x = step.args[0];
    if (step.fn == Fn::Cast && step.dtype == DType::F32 && steps_[x].kind == Step::Kind::Load &&
        walks_[x] && lanes_[x] % 4 == 0 &&
        (steps_[x].dtype == DType::U8 || steps_[x].dtype == DType::I8)) {
      return fmt::format("unpack({}, j)", raw_name(x));
    }
    if (step.fn == Fn::Cast)
      return fmt::format("convert<{}>({})", name_of(step.dtype), lane(step.args[0]));
    if (step.fn == Fn::Saturate)
      return fmt::format("scalar::saturate<{}>({})", name_of(step.dtype), lane(step.args[0]));
    const std::span<const int> args(step.args.data(), info_of(step.fn).arity);
    return fmt::format("scalar::{}({})", info_of(step.fn).name,
                       join(args, ", ", [&](int arg) { return lane(arg); }));
  }

  void declare_value(int s, const std::string& value) {
    code_.line("{0} v{1}[{2}]; {3} v{1}[j] = {4};", wide(steps_[s]), s, lanes_[s],
               unrolled("j", lanes_[s]), value);
  }

  /// Defines the needed steps that vary along the walk, or those that do not and are still missing.
  void define(const std::vector<bool>& needed, bool walking) {
    for (int s = 0; s < std::ssize(steps_); ++s) {
      if (!needed[s] || walks_[s] != walking || defined_[s]) continue;
      const Step& step = steps_[s];
      defined_[s] = !walking;
      if (step.kind == Step::Kind::Load && !walking) {
        code_.line("{} raw{};", raw_type(s), s);
        read(s, fmt::format("raw{}", s));
      }
      if (is_shared(s)) code_.line("const auto raw{0} = row{0}.get(u * {1} + member);", s, g_.team);
      if (step.kind == Step::Kind::Apply && divides_integers(step.fn, step.dtype)) {
        code_.line("{} if ({} == 0) *fault = kDivisionByZero;", unrolled("j", lanes_[s]),
                   lane(step.args[1]));
      }
      step.kind == Step::Kind::RowSum ? declare_row_sum(s) : declare_value(s, formula(s));
    }
  }

  /// The threads of a row are adjacent, and all in this block.
  void declare_row_sum(int s) {
    declare_value(s, "0");
    code_.line("if (fixed_inside) {{ {} v{}[0] += {}; }}", unrolled("j", g_.width), s,
               lane(steps_[s].args[0]));
    code_.line("v{0}[0] = across_adjacent<{1}>(v{0}[0], {2});", s, g_.fixed_threads,
               combiner_text(Fn::Add));
  }

  /// A store rounds to a narrow float by itself, so it can skip a last Cast that would do the same.
  int stored_step(size_t output) const {
    const Step& last = steps_[result_of(output)];
    const bool only_rounds = last.kind == Step::Kind::Apply && last.fn == Fn::Cast &&
                             is_float(last.dtype) && size_of(last.dtype) <= 2 &&
                             last.dtype == p_.operands[output].dtype &&
                             steps_[last.args[0]].dtype == DType::F32;
    return only_rounds ? last.args[0] : result_of(output);
  }

  /// Whether its last step rounds several lanes of floats to 8 bits.
  bool saturates(size_t output) const {
    const Step& last = steps_[result_of(output)];
    return last.kind == Step::Kind::Apply && lanes_[last.args[0]] % 4 == 0 &&
           (last.fn == Fn::Saturate ||
            (last.dtype == DType::F8E4M3 && stored_step(output) != result_of(output)));
  }

  void write_output(size_t operand, int64_t lanes) {
    const std::string_view type = name_of(p_.operands[operand].dtype);
    const std::string value = fmt::format("{}({})", type, lane(stored_step(operand)));
    if (p_.fused.is_packed(operand)) {
      code_.line("{{ u32 bits = 0; {} bits |= u32({}) << j; *({}) = bits; }}", unrolled("j", 8),
                 lane(result_of(operand)), access(operand, false).address);
    } else if (inner().strides[operand] == 0 && !p_.operands[operand].is_reduced &&
               inner().size > 1) {
      code_.line("if (team == 0) {{ const int j = 0; *({}) = {}; }}",
                 access(operand, false).address, value);
    } else if (const int64_t aligned = aligned_lanes(operand); aligned >= 4 && saturates(operand)) {
      code_.line(
          "{{ Vector<u32, {0}> y; {1} y[j] = pack_four({2}(), v{3} + 4 * j); store<{0}, "
          "{4}>((u32*)({5}), y); }}",
          lanes / 4, unrolled("j", lanes / 4), type, steps_[result_of(operand)].args[0],
          aligned / 4, access(operand, false).address);
    } else if (aligned > 1) {
      code_.line("{{ Vector<{0}, {1}> y; {2} y[j] = {3}; store<{1}, {4}>({5}, y); }}", type, lanes,
                 unrolled("j", lanes), value, aligned, access(operand, false).address);
    } else {
      code_.line("{} *({}) = {};", unrolled("j", lanes), access(operand, true).address, value);
    }
  }

  void write_pass(int pass, int last) {
    const std::vector<bool> needed = p_.fused.needed_for(roots_of(pass, last));
    const std::vector<int> reductions = reductions_of(pass);
    define(needed, false);
    await_shared_inputs(needed);
    for (const int s : reductions) {
      declare_value(s, literal_text(identity_of(steps_[s].fn, steps_[s].dtype)));
      defined_[s] = true;
    }
    const bool loops_over_tiles = p_.tiled_operand && !g_.block_per_tile;
    if (loops_over_tiles) code_.open("while (tiles.next())");
    if (loops_over_tiles && !p_.tiles_in_registers) multiply_tile(needed);
    if (loops()) {
      code_.open("NO_UNROLL for (int trip = 0; trip < {}; trip += {})", g_.trips, g_.batch);
      load_batch(needed);
    }
    open_batch();
    define(needed, true);
    code_.open("if (fixed_inside && walked_inside)");
    for (const int s : reductions) {
      code_.line("{0} {1} = scalar::{2}({1}, {3});", unrolled("j", g_.width), lane(s),
                 info_of(steps_[s].fn).name, lane(steps_[s].args[0]));
    }
    for (const size_t output : outputs(false)) {
      if (pass == last) write_output(output, g_.width);
    }
    code_.close(loops() ? 3 : 2);
    if (loops_over_tiles) code_.close();
    if (p_.tiled_operand && p_.reduces()) code_.line("void* shared = tiles.release();");
    for (const int s : reductions) combine_team(s, pass < last);
  }

  void combine_team(int s, bool for_all) {
    const std::string combine = combiner_text(steps_[s].fn);
    if (g_.innermost_is_fixed()) {
      code_.line("across_strided<{}, {}, {}>(v{}, shared, {}{});", g_.team, g_.fixed_threads,
                 for_all, s, combine, g_.has_virtual_blocks() ? ", tiles" : "");
    } else {
      code_.line("v{0}[0] = across_adjacent<{1}>(v{0}[0], {2});", s, g_.team, combine);
    }
  }

  void store_reduced() {
    const std::vector<int> roots = reduced_roots();
    if (roots.empty()) return;
    code_.open("if (fixed_inside && member == 0)");
    define(p_.fused.needed_for(roots), false);
    for (const size_t output : outputs(true))
      write_output(output, g_.innermost_is_fixed() ? g_.width : 1);
    code_.close();
  }

  void store_partials() {
    code_.open("if (fixed_inside && member == 0)");
    for (const int s : reductions_of(0)) {
      code_.line("{} (({}*)(workspace + {}))[split * {} + fixed * {} + j] = v{}[j];",
                 unrolled("j", lanes_[s]), wide(steps_[s]), partials_offset(p_, g_, s),
                 kept_count(g_), lanes_[s], s);
    }
    code_.close();
  }

  Code& code_;
  const FusedProblem& p_;
  const Geometry& g_;
  const std::vector<Step>& steps_;
  std::vector<int> before_;
  std::vector<std::string> names_;  ///< of each loop's coordinate
  std::vector<bool> defined_;
  std::vector<bool> walks_;
  std::vector<int64_t> lanes_;
  bool has_shared_inputs_ = false;
};

}  // namespace

void write_fused(Code& code, const FusedProblem& problem, const Geometry& geometry) {
  Writer(code, problem, geometry).write();
}

int64_t partials_offset(const FusedProblem& problem, const Geometry& geometry, int step) {
  int64_t offset = 0;
  for (const Step& earlier : std::span(problem.fused.steps).first(step)) {
    if (earlier.kind != Step::Kind::Reduce) continue;
    const int64_t bytes = geometry.splits * kept_count(geometry) * size_of(widened(earlier.dtype));
    offset += round_up(bytes, kBufferAlignment);
  }
  return offset;
}

}  // namespace netlap::cuda
