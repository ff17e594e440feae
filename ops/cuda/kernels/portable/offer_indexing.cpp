// Gather, Scatter, Scan and ArgSort. None uses atomics, so each gives the same bits every time.
#include <numeric>

#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/reduce.h"

namespace netlap::cuda {
namespace {

constexpr int kThreads = 256;

/// The offset of c0, c1, ..., with `position` in place of the coordinate on `axis`.
std::string offset_at(const View& view, int64_t axis, const std::string& position) {
  std::vector<std::string> coordinates = numbered("c", view.rank());
  coordinates[axis] = position;
  return offset_text(coordinates, view.strides);
}

std::string offset_of(const View& view) {
  return offset_text(numbered("c", view.rank()), view.strides);
}

Stage stage_of(std::string name, const Code& code, int64_t blocks) {
  return {std::move(name), code.text(), blocks, kThreads, {"indexing.cuh"}};
}

/// Starts a kernel with a thread for each position of `shape`, and gives its number of blocks.
int64_t start(Code& code, const Call& call, const Shape& shape) {
  code.declare_index_types(call);
  return spread_over_threads(code, View::row_major({DType::U8, shape}), 0, 1, kThreads);
}

OwnKernel gather(const Call& call, int64_t axis) {
  const View& data = call.inputs[0];
  const View& indices = call.inputs[1];
  const View& result = call.outputs[0];
  // Where whole rows are picked, a thread moves a vector of one.
  const int64_t last = result.rank() > 1 && result.strides[1] == 1 ? 1 : result.rank() - 1;
  const bool rows = axis != last && indices.strides[last] == 0;
  int64_t width = rows ? std::gcd(16 / size_of(data.dtype), result.shape[last]) : 1;
  width = vector_alignment(result, last, vector_alignment(data, last, width));
  Code code;
  code.declare_index_types(call);
  const int64_t blocks = spread_over_threads(code, result, last, width, kThreads);
  code.line("const Index at = checked_index(in1[{}], {}, fault);", offset_of(indices),
            data.shape[axis]);
  code.line("store(out0 + ({}), load<{}>(in0 + ({})));", offset_of(result), width,
            offset_at(data, axis, "at"));
  return {"generated", {stage_of("netlap_gather", code, blocks)}};
}

/// A stable sort of each line of a tensor, as lines of `Entry` in the workspace. In each pass an
/// entry finds its own place among the runs being merged, so no thread waits for another.
class Sorter {
 public:
  Sorter(const Call& call, Shape shape, int64_t axis)
      : call_(call), shape_(std::move(shape)), axis_(axis) {
    Axes order = all_axes(std::ssize(shape_));
    order.erase(order.begin() + axis);
    order.push_back(axis);
    entries_ = View::dense({DType::U8, shape_}, order);
  }

  /// The stages that sort by `key`, a u64 in terms of c0, c1, ...
  OwnKernel sort(const std::string& key) {
    constexpr int64_t kEntryBytes = 16;
    Code code;
    const int64_t blocks = start(code, call_, shape_);
    code.line("({})[c{}] = {{{}, c{}}};", line(), axis_, key, axis_);
    OwnKernel kernel{"generated",
                     {stage_of("netlap_sort_keys", code, blocks)},
                     2 * entries_.count() * kEntryBytes};
    for (int64_t run = 1; run < shape_[axis_];) {
      const int64_t merged = run * (run == 1 ? 256 : 16);
      kernel.stages.push_back(merge(run, merged));
      run = merged;
    }
    return kernel;
  }

  /// The entries of the line through c0, c1, ..., as the stages so far leave them.
  std::string line() const {
    return fmt::format("(Entry*)workspace + {} + ({})", in_second_half_ ? entries_.count() : 0,
                       offset_at(entries_, axis_, "0"));
  }

 private:
  Stage merge(int64_t run, int64_t merged) {
    Code code;
    code.declare_index_types(call_, merged);
    const int64_t blocks = spread_over_threads(code, entries_, 0, 1, kThreads);
    code.line("const Entry* from = {};", line());
    in_second_half_ = !in_second_half_;
    code.line("({0})[merged_place<Index, {1}, {2}, {3}>(from, c{4})] = from[c{4}];", line(),
              shape_[axis_], run, merged, axis_);
    return stage_of("netlap_sort_merge", code, blocks);
  }

  const Call& call_;
  Shape shape_;
  int64_t axis_;
  View entries_;
  bool in_second_half_ = false;
};

OwnKernel arg_sort(const Call& call, const ArgSort& op) {
  const View& x = call.inputs[0];
  Sorter sorter(call, x.shape, op.axis);
  OwnKernel kernel = sorter.sort(fmt::format("{}sort_key({}(in0[{}]))", op.descending ? "~" : "",
                                             name_of(widened(x.dtype)), offset_of(x)));
  Code code;
  const int64_t blocks = start(code, call, x.shape);
  code.line("out0[{}] = ({})[c{}].position;", offset_of(call.outputs[0]), sorter.line(), op.axis);
  kernel.stages.push_back(stage_of("netlap_sort_positions", code, blocks));
  return kernel;
}

/// One index may get most of the updates, as a padding token does in an embedding's gradient. So
/// that no thread has to add them all, each whole chunk of equal indices is summed beforehand.
constexpr int64_t kChunk = 32;

/// Adds the stage for that. Gives the sum of the chunk that starts at `i`, in kernel code.
std::string sum_chunks(OwnKernel& kernel, const Call& call, int64_t axis, const std::string& line,
                       const std::string& update) {
  Shape shape = call.inputs[1].shape;
  shape[axis] /= kChunk;
  const View sums = View::row_major({widened(call.inputs[0].dtype), shape});
  const auto sum_at = [&, start = kernel.workspace_bytes](const std::string& chunk) {
    return fmt::format("(({}*)(workspace + {}))[{}]", name_of(sums.dtype), start,
                       offset_at(sums, axis, chunk));
  };
  Code code;
  const int64_t blocks = start(code, call, shape);
  code.line("const Entry* line = {};", line);
  code.line("const Index first = c{} * {};", axis, kChunk);
  code.line("if (line[first].key != line[first + {}].key) return;", kChunk - 1);
  code.line("{} total = 0;", name_of(sums.dtype));
  code.line("UNROLL for (Index i = first; i < first + {}; ++i) total += {};", kChunk, update);
  code.line("{} = total;", sum_at(fmt::format("c{}", axis)));
  kernel.stages.push_back(stage_of("netlap_scatter_chunks", code, blocks));
  kernel.workspace_bytes += sums.type().bytes();
  return sum_at(fmt::format("(i / {})", kChunk));
}

/// Sorts the indices, so that one thread can apply all updates of an element, in their order.
OwnKernel scatter(const Call& call, const Scatter& op) {
  const View& data = call.inputs[0];
  const View& indices = call.inputs[1];
  const View& result = call.outputs[0];
  Shape distinct = indices.shape;
  for (int64_t i = 0; i < indices.rank(); ++i) {
    if (i != op.axis && indices.strides[i] == 0) distinct[i] = 1;
  }
  Sorter sorter(call, distinct, op.axis);
  OwnKernel kernel = sorter.sort(fmt::format("u64(checked_index(in1[{}], {}, fault))",
                                             offset_of(indices), data.shape[op.axis]));

  const std::string update =
      fmt::format("in2[{}]", offset_at(call.inputs[2], op.axis, "line[i].position"));
  const bool has_chunks =
      op.combine == Fn::Add && is_float(data.dtype) && indices.shape[op.axis] > 8 * kChunk;
  const std::string chunk_sum =
      has_chunks ? sum_chunks(kernel, call, op.axis, sorter.line(), update) : "";

  Code code;
  const int64_t blocks = start(code, call, indices.shape);
  code.line("const Entry* line = {};", sorter.line());
  code.line("const u64 at = line[c{}].key;", op.axis);
  code.line("if (c{0} > 0 && line[c{0} - 1].key == at) return;", op.axis);
  code.line("const Index end = first_not_below<Index>(line, c{}, {}, at + 1);", op.axis,
            indices.shape[op.axis]);
  code.line("auto& target = out0[{}];", offset_at(result, op.axis, "Index(at)"));
  if (op.combine) {
    const std::string_view wide = name_of(widened(data.dtype));
    code.line("{} total = target;", wide);
    code.line("Index i = c{};", op.axis);
    if (has_chunks) {
      code.line("for (; i < end && i % {} != 0; ++i) total += {};", kChunk, update);
      code.line("for (; i + {0} <= end; i += {0}) total += {1};", kChunk, chunk_sum);
    }
    code.line("for (; i < end; ++i) total = scalar::{}<{}>(total, {});", info_of(*op.combine).name,
              wide, update);
    code.line("target = {}(total);", name_of(data.dtype));
  } else {
    code.line("const Index i = end - 1;");
    code.line("target = {};", update);
  }
  kernel.stages.push_back(stage_of("netlap_scatter", code, blocks));
  return kernel;
}

/// A thread takes a whole line where there are enough of those, and else a block shares one.
OwnKernel scan(const Call& call, const Scan& op) {
  const View& x = call.inputs[0];
  const Shape lines = reduced_shape(x.shape, {op.axis});
  const int64_t size = x.shape[op.axis];
  const bool shared = size >= kThreads && element_count(lines) < 1 << 14;
  const std::string_view total = is_float(x.dtype) ? "f64" : name_of(x.dtype);
  const std::string step =
      fmt::format("total = scalar::{}<{}>(total, {}(in0[{}]));", info_of(op.combine).name, total,
                  name_of(widened(x.dtype)), offset_at(x, op.axis, "i"));
  Code code;
  int64_t blocks = element_count(lines);
  code.line("const {} identity = {};", total, op.combine == Fn::Mul ? 1 : 0);
  code.line("{} total = identity;", total);
  if (shared) {
    const int64_t each = ceil_div(size, kThreads);
    code.declare_index_types(call);
    code.declare_coordinates("blockIdx.x", numbered("c", x.rank()), lines);
    code.line(
        "const Index begin = Index(threadIdx.x) * {0}, end = scalar::min<Index>(begin + {0}, {1});",
        each, size);
    code.line("for (Index i = begin; i < end; ++i) {}", step);
    code.line("total = before_this_thread<{}>(total, identity, {});", kThreads,
              combiner_text(op.combine));
  } else {
    blocks = start(code, call, lines);
    code.line("const Index begin = 0, end = {};", size);
  }
  code.open("for (Index i = begin; i < end; ++i)");
  code.line("{}", step);
  code.line("out0[{}] = {}({}(total));", offset_at(call.outputs[0], op.axis, "i"), name_of(x.dtype),
            name_of(widened(x.dtype)));
  code.close();
  return {"generated", {stage_of("netlap_scan", code, blocks)}};
}

}  // namespace

void offer_indexing(const Call& call, const Target& /*target*/, std::vector<OwnKernel>& kernels) {
  if (const auto* op = call.op.as<Gather>()) kernels.push_back(gather(call, op->axis));
  if (const auto* op = call.op.as<Scatter>()) kernels.push_back(scatter(call, *op));
  if (const auto* op = call.op.as<Scan>()) kernels.push_back(scan(call, *op));
  if (const auto* op = call.op.as<ArgSort>()) kernels.push_back(arg_sort(call, *op));
}

}  // namespace netlap::cuda
