// A branch is inlined and a loop is unrolled, so every plan is static.
#include <algorithm>

#include "models/onnx/operators.h"

namespace netlap::onnx {
namespace {

Value tensor_of(const Item& item) {
  if (!item.tensor) fail("its subgraph must give a tensor, but gives none");
  return item.tensor;
}

bool is_true(Builder& b, const Site& op, Value condition) {
  expect_type("the condition", b.type(as_scalar(b, condition)), {DType::Bool, {}});
  return op.known(condition).values<bool>()[0];
}

void expect_trips(int64_t trips) {
  if (trips > kMostTrips) fail("it makes more than {} trips, which is the limit", kMostTrips);
}

/// What the trips of a loop give besides their state, gathered output by output.
class Collector {
 public:
  Collector(const Body& body, size_t states) : states_(states) {
    if (body.outputs.size() < states) {
      fail("its body must have at least {} outputs, but has {}", states, body.outputs.size());
    }
    parts_.resize(body.outputs.size() - states);
  }

  size_t size() const { return parts_.size(); }

  /// Keeps what follows the state among one trip's results, and returns the state.
  Items take(Items results) {
    for (size_t i = 0; i < size(); ++i) parts_[i].push_back(tensor_of(results[states_ + i]));
    results.resize(states_);
    return results;
  }

  void assume_numbers(Builder& b) { parts_.assign(size(), {b.scalar(0, DType::F32)}); }

  /// A loop of no trips makes one all the same, to learn the types of its empty outputs.
  Value stacked(Builder& b, size_t output, int64_t trips) const {
    return b.slice(stack(b, parts_[output], 0), 0, 0, trips);
  }

 private:
  size_t states_;
  std::vector<Values> parts_;
};

Items branch(Builder& b, const Site& op) {
  return op.run(op.body(is_true(b, op, op[0]) ? "then_branch" : "else_branch"), {});
}

Items loop(Builder& b, const Site& op) {
  const Body& body = op.body("body");
  const int64_t most = op.has(0) ? op.known_integer(0) : INT64_MAX;
  // The condition, then the values that are carried from trip to trip.
  Items state = op.has(1) ? op[1] : b.scalar(1, DType::Bool);
  for (size_t i = 2; i < op.items().size(); ++i) state.push_back(op.items()[i]);
  Collector collector(body, state.size());
  const auto run_trip = [&](int64_t trip) {
    Items inputs = b.scalar(static_cast<double>(trip), DType::I64);
    inputs.insert(inputs.end(), state.begin(), state.end());
    return collector.take(op.run(body, inputs));
  };
  int64_t trips = 0;
  while (trips < most && (!op.has(1) || is_true(b, op, tensor_of(state[0])))) {
    expect_trips(trips + 1);
    state = run_trip(trips++);
  }
  if (trips == 0 && collector.size() > 0) {
    try {
      run_trip(0);
    } catch (const InputError&) {
      // The body need not make sense of what it was never meant to see.
      collector.assume_numbers(b);
    }
  }
  state.erase(state.begin());
  for (size_t i = 0; i < collector.size(); ++i) state.push_back({collector.stacked(b, i, trips)});
  return state;
}

/// The state, then each scanned output along its first axis. `inputs` are scanned along theirs.
Items scan_first_axes(Builder& b, const Site& op, Items state, const Values& inputs) {
  const Body& body = op.body("body");
  const int64_t trips = b.shape(inputs[0])[0];
  expect_trips(trips);
  Collector collector(body, state.size());
  for (int64_t trip = 0; trip < std::max<int64_t>(trips, 1); ++trip) {
    Items arguments = state;
    for (const Value x : inputs) {
      if (b.shape(x)[0] != trips) fail("it scans {} and {} steps at once", trips, b.shape(x)[0]);
      arguments.push_back(
          {trips > 0 ? select(b, x, 0, trip) : b.full({b.dtype(x), part(b.shape(x), 1)}, 0)});
    }
    Items next = collector.take(op.run(body, arguments));
    if (trips > 0) state = std::move(next);
  }
  for (size_t i = 0; i < collector.size(); ++i) state.push_back({collector.stacked(b, i, trips)});
  return state;
}

Shape per_tensor(const Site& op, std::string_view name, int64_t count) {
  return sized(op.integers(name, Shape(count)), count, name);
}

Items scan_tensors(Builder& b, const Site& op, const Values& all) {
  const int64_t count =
      bounded(op.integer("num_scan_inputs"), 1, std::ssize(all), "num_scan_inputs");
  const int64_t states = std::ssize(all) - count;
  const Shape axes = per_tensor(op, "scan_input_axes", count);
  const Shape backward =
      per_tensor(op, op.opset() < 9 ? "directions" : "scan_input_directions", count);
  Values inputs;
  for (int64_t i = 0; i < count; ++i) {
    const Value x = move_axis(b, all[states + i], to_axis(axes[i], b.rank(all[states + i])), 0);
    inputs.push_back(backward[i] != 0 ? reverse(b, x, 0) : x);
  }
  Items results = scan_first_axes(b, op, Values(all.begin(), all.begin() + states), inputs);
  const int64_t outputs = std::ssize(results) - states;
  const Shape output_axes = per_tensor(op, "scan_output_axes", outputs);
  const Shape prepended = per_tensor(op, "scan_output_directions", outputs);
  for (int64_t i = 0; i < outputs; ++i) {
    Value& y = results[states + i].tensor;
    y = move_axis(b, prepended[i] != 0 ? reverse(b, y, 0) : y, 0,
                  to_axis(output_axes[i], b.rank(y)));
  }
  return results;
}

/// Gathers `run(i)` for each i, output by output.
template <class Run>
std::vector<Values> collect(const Site& op, int64_t count, Run run) {
  expect_trips(count);
  std::vector<Values> outputs(op.body("body").outputs.size());
  for (int64_t i = 0; i < count; ++i) {
    const Items results = run(i);
    for (size_t j = 0; j < outputs.size(); ++j) outputs[j].push_back(tensor_of(results[j]));
  }
  return outputs;
}

Items scan(Builder& b, const Site& op) {
  if (op.opset() >= 9) return scan_tensors(b, op, op.tensors());
  // Opset 8 has a batch axis before all others.
  if (op.has(0)) fail("sequence_lens is not supported");
  const auto scan_sample = [&](int64_t sample) {
    Values inputs = op.tensors(1);
    for (Value& x : inputs) x = select(b, x, 0, sample);
    return scan_tensors(b, op, inputs);
  };
  Values results;
  for (const Values& samples : collect(op, b.shape(op.ranked(1, 1, kMostAxes))[0], scan_sample)) {
    results.push_back(stack(b, samples, 0));
  }
  return results;
}

Items sequence_map(Builder& /*b*/, const Site& op) {
  const size_t count = op.sequence(0).size();
  const auto map_element = [&](int64_t index) {
    Items inputs;
    for (const Item& item : op.items()) {
      if (item.sequence && item.sequence->size() != count) fail("its sequences differ in length");
      inputs.push_back(item.sequence ? Item{(*item.sequence)[index]} : item);
    }
    return op.run(op.body("body"), inputs);
  };
  Items results;
  for (const Values& mapped : collect(op, static_cast<int64_t>(count), map_element)) {
    results.push_back({.sequence = mapped});
  }
  return results;
}

}  // namespace

Operators control_flow_operators() {
  return {{"If", branch}, {"Loop", loop}, {"Scan", scan, 8}, {"SequenceMap", sequence_map, 17}};
}

}  // namespace netlap::onnx
