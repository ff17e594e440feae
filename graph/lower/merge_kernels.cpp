#include "graph/lower/merge_kernels.h"

#include <algorithm>
#include <set>

#include "ops/primitives/movement.h"
#include "ops/primitives/reduce.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

constexpr size_t kMostSteps = 160;
constexpr size_t kMostOperands = 32;

/// Restates a kernel over another shape with as many elements, of which `axes` are reduced.
bool reshape(Task& task, const Shape& shape, const Axes& axes) {
  if (element_count(shape) != element_count(task.shape) ||
      !task.expression.look_through(Reshape{shape})) {
    return false;
  }
  for (Store& store : task.stores) {
    View& view = store.operand.view;
    const std::optional<View> reshaped =
        view.reshaped(view.shape == task.shape ? shape : reduced_shape(shape, axes));
    if (!reshaped) return false;
    view = *reshaped;
  }
  task.shape = shape;
  task.axes = axes;
  return true;
}

/// The same for a kernel without reductions.
bool reshape(Task& task, const Shape& shape) {
  return task.shape == shape || (task.axes.empty() && reshape(task, shape, {}));
}

/// Whether a kernel can finish its reductions and then walk the same elements again, and still keep
/// the device busy. One thread block must then see all that goes into a result.
bool can_make_another_pass(const Task& task) {
  const int64_t kept = element_count(reduced_shape(task.shape, task.axes));
  const int64_t reduced = element_count(task.shape) / kept;
  if (reduced <= 256) return true;
  const auto bytes = [](const Load& load) { return load.operand.view.distinct_bytes(); };
  const auto largest = std::ranges::max_element(task.expression.loads, {}, bytes);
  if (largest == task.expression.loads.end()) return false;
  const auto is_innermost = [&](int64_t axis) { return largest->operand.view.strides[axis] == 1; };
  return std::ranges::any_of(task.axes, is_innermost) && (reduced <= 16384 || kept >= 128);
}

/// Whether two operands as large as the kernel's shape are contiguous along different axes. Only
/// pointwise kernels read both in whole sectors; a reduction then takes several times as long.
bool transposes(const Task& task) {
  std::set<size_t> innermost;
  for (const Load& load : task.expression.loads) {
    const View& view = load.operand.view;
    if (view.distinct_bytes() < view.type().bytes()) continue;
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      if (view.strides[axis] == 1 && view.shape[axis] > 1) innermost.insert(axis);
    }
  }
  return innermost.size() > 1;
}

/// Work of the backward pass stays there, so that its results are not held for longer. The
/// exception is a sum over nothing of its own size, such as that over a cross-entropy's one-hot
/// labels. With it in the softmax's kernel, the gradient can join that too, and the logits are read
/// once.
bool may_move_up(const Task& task) {
  const auto repeats = [](const Load& load) {
    return load.operand.view.distinct_bytes() < load.operand.view.type().bytes();
  };
  return task.origin.phase() == Phase::Backward && !task.axes.empty() &&
         std::ranges::all_of(task.expression.loads, repeats);
}

/// Whether a part of a Concat has rows that end within a sector of memory. Writing half a sector
/// makes the cache fetch the other half, unless the same kernel writes that too.
bool shares_sectors(const View& part) {
  constexpr int64_t kSectorBytes = 32;
  if (part.rank() == 0 || part.is_dense()) return false;
  return part.shape[part.order().back()] * size_of(part.dtype) % kSectorBytes != 0;
}

/// Gives a kernel that reduces rows and a pointwise one the same shape, where the second takes the
/// same rows in another order, as a layer norm before a transposition or a division into windows
/// does. Otherwise it changes neither.
void align_rows(Task& rows, Task& pointwise) {
  const int64_t last = std::ssize(rows.shape) - 1;
  const auto is_shared = [&](const Load& load) {
    return load.padding.empty() && load.operand.view.is_dense() &&
           (std::ranges::count(rows.expression.loads, load.root, &Load::root) > 0 ||
            std::ranges::count(rows.stores, load.root, &Store::root) > 0);
  };
  const auto shared = std::ranges::find_if(pointwise.expression.loads, is_shared);
  if (rows.axes != Axes{last} || !pointwise.axes.empty() ||
      shared == pointwise.expression.loads.end()) {
    return;
  }
  const Axes order = shared->operand.view.order();
  if (std::ranges::is_sorted(order)) return;
  Task turned = pointwise;
  turned.shape = permuted(turned.shape, order);
  View& result = turned.stores.front().operand.view;
  result = result.transposed(order);
  Task split = rows;
  if (turned.shape.back() != rows.shape.back() || result.strides.back() != 1 ||
      transposes(turned) || !turned.expression.look_through(Transpose{order}) ||
      !reshape(split, turned.shape, {std::ssize(order) - 1})) {
    return;
  }
  rows = std::move(split);
  pointwise = std::move(turned);
}

/// `first` and then `second` as one kernel, if they can be.
std::optional<Task> joined(Task first, Task second) {
  if (first.node) return std::nullopt;
  // Below this, a launch costs more than the transposition.
  constexpr int64_t kLargeCount = 1 << 19;
  const bool is_large = element_count(first.shape) >= kLargeCount;
  if (is_large && first.axes.empty() && !second.axes.empty() && transposes(first))
    return std::nullopt;
  // In a backward pass the rows keep their shape, so that the column sums can join them.
  if (second.origin.phase() == Phase::Forward) align_rows(first, second);
  const Shape reduced = reduced_shape(first.shape, first.axes);
  const bool is_epilogue = !first.axes.empty() && second.axes.empty() &&
                           element_count(second.shape) == element_count(reduced);
  if (is_epilogue) {
    if (!reshape(second, reduced)) return std::nullopt;
    if (!second.expression.look_through(Broadcast{first.shape})) return std::nullopt;
  } else if (second.axes.empty() ? !reshape(second, first.shape) : !reshape(first, second.shape)) {
    return std::nullopt;
  }
  if (first.axes.empty()) first.axes = second.axes;
  if (!second.axes.empty() && second.axes != first.axes) return std::nullopt;

  const bool may_reread = is_epilogue || can_make_another_pass(first);
  bool fits = true;
  const auto forward = [&](const Load& load) -> std::optional<int> {
    const auto same_buffer = [&](const Store& s) {
      return s.operand.buffer == load.operand.buffer;
    };
    const auto store = std::ranges::find_if(first.stores, same_buffer);
    if (store == first.stores.end()) return std::nullopt;
    const View& written = store->operand.view;
    fits &= store->root == load.root && load.padding.empty() &&
            written.strides == load.operand.view.strides &&
            written.offset == load.operand.view.offset &&
            (written.shape == first.shape || may_reread);
    return store->step;
  };
  const std::vector<int> numbers = first.expression.merge(second.expression, forward);
  for (Store& store : second.stores) {
    store.step = numbers[store.step];
    first.stores.push_back(store);
  }
  if (!fits || first.expression.steps.size() > kMostSteps ||
      first.expression.loads.size() + first.stores.size() > kMostOperands) {
    return std::nullopt;
  }
  first.origin = first.origin.merged(second.origin).in_phase(first.origin.phase());
  return first;
}

class KernelMerger {
 public:
  KernelMerger(const LaidOut& laid, Inlined inlined)
      : laid_(laid), inlined_(std::move(inlined)), writers_(laid.graph.nodes.size(), -1) {}

  std::vector<Task> run() && {
    for (int i = 0; i < laid_.graph.size(); ++i) {
      const Node& node = laid_.graph.nodes[i];
      if (node.as<Concat>()) {
        for (const Value part : node.inputs) writers_[i] = std::max(writers_[i], writer_of(part));
      } else if (inlined_.stored[i]) {
        place(i);
      } else if (!node.inputs.empty() && !node.op.is_view() && !is_fusible(node.op)) {
        writers_[i] = static_cast<int>(tasks_.size());
        tasks_.push_back({.node = i, .origin = node.origin});
      }
    }
    drop_unread_stores();
    return std::move(tasks_);
  }

 private:
  int writer_of(Value value) const { return writers_[laid_.roots.at(value).node]; }

  Task task_for(int index) {
    const Node& node = laid_.graph.nodes[index];
    Formula& formula = *inlined_.stored[index];
    const auto* reduce = node.as<Reduce>();
    return {.shape = laid_.graph.type(reduce ? node.input(0) : Value{index}).shape,
            .axes = reduce ? reduce->axes : Axes(),
            .expression = std::move(formula.expression),
            .stores = {{{index}, laid_.places.at(Value{index}), formula.result}},
            .origin = formula.origin};
  }

  /// A kernel may join the last task it depends on, or a later one that reads the same data or
  /// writes the same sectors.
  std::set<int> tasks_to_join(const Task& task) const {
    int ready = -1;
    for (const Load& load : task.expression.loads) ready = std::max(ready, writer_of(load.root));
    std::set<int> joinable;
    // Joining a Concat's last writer would race with the part that it writes.
    const bool reads_concat = std::ranges::any_of(task.expression.loads, [&](const Load& load) {
      return writer_of(load.root) == ready && laid_.graph.producer(load.root).as<Concat>();
    });
    if (ready >= 0 && !reads_concat) joinable.insert(ready);
    for (const Load& load : task.expression.loads) {
      const auto reader = last_readers_.find(load.root);
      if (reader != last_readers_.end() && reader->second > ready &&
          (tasks_[reader->second].origin.phase() == task.origin.phase() || may_move_up(task))) {
        joinable.insert(reader->second);
      }
    }
    const Operand& result = task.stores.front().operand;
    const auto sibling = part_writers_.find(result.buffer);
    if (sibling != part_writers_.end() && sibling->second > ready && shares_sectors(result.view)) {
      joinable.insert(sibling->second);
    }
    return joinable;
  }

  void place(int index) {
    const Task task = task_for(index);
    int& writer = writers_[index];
    for (const int other : tasks_to_join(task)) {
      if (std::optional<Task> both = joined(tasks_[other], task)) {
        tasks_[writer = other] = std::move(*both);
        break;
      }
    }
    if (writer < 0) {
      writer = static_cast<int>(tasks_.size());
      tasks_.push_back(task);
    }
    for (const Load& load : task.expression.loads) {
      int& reader = last_readers_[load.root];
      reader = std::max(reader, writer);
    }
    part_writers_[task.stores.front().operand.buffer] = writer;
  }

  void drop_unread_stores() {
    std::vector<bool> is_read = inlined_.escapes;
    for (auto task = tasks_.rbegin(); task != tasks_.rend(); ++task) {
      std::erase_if(task->stores, [&](const Store& store) { return !is_read[store.root.node]; });
      std::vector<int> results;
      for (const Store& store : task->stores) results.push_back(store.step);
      task->expression.prune(results);
      for (size_t i = 0; i < results.size(); ++i) task->stores[i].step = results[i];
      for (const Load& load : task->expression.loads) is_read[load.root.node] = true;
    }
    std::erase_if(tasks_, [](const Task& task) { return !task.node && task.stores.empty(); });
  }

  const LaidOut& laid_;
  Inlined inlined_;
  std::vector<Task> tasks_;
  std::vector<int> writers_;  ///< for each node, the last task that writes its result
  std::map<Value, int> last_readers_;
  std::map<int, int> part_writers_;  ///< by buffer, the task that was last given a store into it
};

}  // namespace

std::vector<Task> merge_kernels(const LaidOut& laid, Inlined inlined) {
  return KernelMerger(laid, std::move(inlined)).run();
}

}  // namespace netlap
