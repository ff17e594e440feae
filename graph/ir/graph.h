#pragma once

#include <compare>
#include <deque>
#include <string>
#include <vector>

#include "ops/primitives/op.h"
#include "runtime/execute/origin.h"

namespace netlap {

/// One result of one node.
struct Value {
  int node = -1;
  int output = 0;

  explicit operator bool() const { return node >= 0; }
  auto operator<=>(const Value&) const = default;
};

using Values = std::vector<Value>;

struct Node {
  Op op;
  Values inputs;
  std::vector<TensorType> types;  ///< of its results
  Origin origin;

  template <class P>
  const P* as() const {
    return op.as<P>();
  }
  Value input(size_t index) const { return inputs[index]; }
};

struct Output {
  std::string name;
  Value value;
};

/// At the end of a step, the Variable node `variable` takes `value`.
struct Update {
  Value variable;
  Value value;
};

/// A typed SSA graph. Every node comes after its inputs. Build one with a Builder.
struct Graph {
  std::deque<Node> nodes;  ///< a deque, so that a reference to a node outlasts additions
  Values inputs;           ///< Input nodes
  std::vector<Output> outputs;
  std::vector<Update> updates;

  int size() const { return static_cast<int>(nodes.size()); }
  const Node& producer(Value value) const { return nodes[value.node]; }
  const TensorType& type(Value value) const { return producer(value).types[value.output]; }
  std::vector<TensorType> types(const Values& values) const;
  /// All results of a node.
  Values results(int node) const;
  /// The values of the outputs, then those of the updates.
  Values roots() const;

  /// The number of nodes that are a P.
  template <class P>
  int count() const {
    int found = 0;
    for (const Node& node : nodes) found += node.as<P>() ? 1 : 0;
    return found;
  }
};

/// Something for each value of a graph. Grows on demand.
template <class T>
class ValueMap {
 public:
  T& operator[](Value value) {
    if (value.node >= std::ssize(slots_)) slots_.resize(value.node + 1);
    std::vector<T>& results = slots_[value.node];
    if (value.output >= std::ssize(results)) results.resize(value.output + 1);
    return results[value.output];
  }

  const T& at(Value value) const {
    static const T unset{};
    const bool known =
        value.node < std::ssize(slots_) && value.output < std::ssize(slots_[value.node]);
    return known ? slots_[value.node][value.output] : unset;
  }

  std::vector<T> at(const Values& values) const {
    std::vector<T> found;
    for (const Value value : values) found.push_back(at(value));
    return found;
  }

 private:
  std::deque<std::vector<T>> slots_;
};

/// How many times each value is a node's input, an output or an update.
ValueMap<int> count_uses(const Graph& graph);

/// Drops the nodes that no output or update needs. Inputs stay, and so do ops with side effects.
void remove_dead_code(Graph& graph);

/// Throws an Error if the graph breaks an invariant, which is a fault of whatever made it.
void verify(const Graph& graph);

/// One line a node. Large constants show only their type.
std::string to_string(const Graph& graph);

}  // namespace netlap
