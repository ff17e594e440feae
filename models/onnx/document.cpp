#include "models/onnx/document.h"

#include <algorithm>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "runtime/base/text.h"

namespace netlap::onnx {
namespace {

void add_captured_names(const Body& body, Names& names) {
  std::unordered_set<std::string> own(body.inputs.begin(), body.inputs.end());
  for (const auto& [name, value] : body.initializers) own.insert(name);
  const auto add = [&](const Names& read) {
    for (const std::string& name : read) {
      if (own.insert(name).second) names.push_back(name);
    }
  };
  for (const Operation& operation : body.operations) {
    add(operation.reads());
    own.insert(operation.outputs.begin(), operation.outputs.end());
  }
  add(body.outputs);
}

std::unordered_map<std::string_view, size_t> index_producers(const Body& body) {
  const std::unordered_set<std::string_view> inputs(body.inputs.begin(), body.inputs.end());
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t i = 0; i < body.operations.size(); ++i) {
    for (const std::string& name : body.operations[i].outputs) {
      if (name.empty()) continue;
      if (!producers.emplace(name, i).second || inputs.contains(name) ||
          body.initializers.contains(name)) {
        fail("{}: its output \"{}\" is defined elsewhere too",
             Origin(body.operations[i].source).label(), name);
      }
    }
  }
  return producers;
}

}  // namespace

std::string Operation::qualified_name() const {
  const std::string name = domain.empty() ? source.op : domain + '.' + source.op;
  return overload.empty() ? name : name + ':' + overload;
}

std::vector<const Body*> Operation::bodies() const {
  std::vector<const Body*> found;
  for (const auto& [name, attribute] : attributes) {
    const auto* body = std::get_if<std::shared_ptr<const Body>>(&attribute);
    if (body) found.push_back(body->get());
  }
  return found;
}

Names Operation::reads() const {
  Names names = inputs;
  for (const Body* body : bodies()) add_captured_names(*body, names);
  std::erase(names, "");
  return names;
}

void sort_operations(Body& body) {
  const size_t count = body.operations.size();
  const std::unordered_map<std::string_view, size_t> producers = index_producers(body);
  std::vector<std::vector<size_t>> readers(count);
  std::vector<int> waiting(count);
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < count; ++i) {
    for (const std::string& name : body.operations[i].reads()) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) continue;
      readers[producer->second].push_back(i);
      ++waiting[i];
    }
    if (waiting[i] == 0) ready.push(i);
  }
  std::vector<Operation> sorted;
  sorted.reserve(count);
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    sorted.push_back(std::move(body.operations[next]));
    for (const size_t reader : readers[next]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  for (size_t i = 0; i < count; ++i) {
    if (waiting[i] == 0) continue;
    fail("{}: its inputs come from a cycle of nodes, which a graph may not have",
         Origin(body.operations[i].source).label());
  }
  body.operations = std::move(sorted);
}

void untie_initializers(Document& document) {
  Body& body = document.body;
  const auto is_merged_parameter = [&](const Operation& operation) {
    return operation.qualified_name() == "Identity" &&
           operation.source.name.starts_with("Identity_") && operation.inputs.size() == 1 &&
           operation.outputs.size() == 1 && body.initializers.contains(operation.inputs[0]) &&
           std::ranges::count(document.optional_inputs, operation.inputs[0], &Signature::name) ==
               0 &&
           std::ranges::count(body.outputs, operation.outputs[0]) == 0;
  };
  std::unordered_map<std::string, int> uses;
  for (const Operation& operation : body.operations) {
    for (const std::string& name : operation.reads()) ++uses[name];
  }
  bool leads = true;
  std::erase_if(body.operations, [&](const Operation& operation) {
    leads = leads && is_merged_parameter(operation);
    // An initializer with one use keeps its name, by which saved states know it.
    if (!leads || uses[operation.inputs[0]] < 2) return false;
    body.initializers.emplace(operation.outputs[0], body.initializers.at(operation.inputs[0]));
    return true;
  });
}

void for_each_operation(const Body& body, const std::function<void(const Operation&)>& visit) {
  for (const Operation& operation : body.operations) {
    visit(operation);
    for (const Body* nested : operation.bodies()) for_each_operation(*nested, visit);
  }
}

}  // namespace netlap::onnx
