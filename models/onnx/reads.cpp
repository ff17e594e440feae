#include "models/onnx/reads.h"

#include <algorithm>

#include "models/onnx/limits.h"
#include "models/onnx/operators.h"

namespace netlap::onnx {
namespace {

class ReadSearch {
 public:
  ReadSearch(const Document& document, const ReadRule& rule) : document_(document), rule_(rule) {}

  Reads in(const Body& body, int depth = 0) {
    Reads reads{.operands = {body.outputs.begin(), body.outputs.end()}};
    if (depth > kMostDepth) return reads;
    for (auto next = body.operations.rbegin(); next != body.operations.rend(); ++next) {
      add(*next, reads, depth);
      for (const Body* nested : next->bodies()) {
        Reads inner = in(*nested, depth + 1);
        reads.settings.merge(inner.settings);
        reads.operands.merge(inner.operands);
      }
    }
    return reads;
  }

 private:
  void add(const Operation& operation, Reads& reads, int depth) {
    const Names& inputs = operation.inputs;
    const auto pass_on = [&](const Reads& from, const std::string& name, size_t input) {
      if (from.settings.contains(name)) reads.settings.insert(inputs[input]);
      if (from.operands.contains(name)) reads.operands.insert(inputs[input]);
    };
    const auto function = document_.functions.find(operation.qualified_name());
    if (function != document_.functions.end()) {
      const Body& body = function->second.body;
      const auto [inner, is_new] = by_function_.try_emplace(function->first);
      if (is_new) inner->second = in(body, depth + 1);
      for (size_t i = 0; i < std::min(inputs.size(), body.inputs.size()); ++i) {
        pass_on(inner->second, body.inputs[i], i);
      }
      return;
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Read read = rule_(operation, i, document_.opset);
      if (read != Read::PassedOn) {
        (read == Read::Setting ? reads.settings : reads.operands).insert(inputs[i]);
      } else if (!operation.outputs.empty()) {
        pass_on(reads, operation.outputs[0], i);
      }
    }
  }

  const Document& document_;
  const ReadRule& rule_;
  std::map<std::string, Reads> by_function_;
};

}  // namespace

Read read_of(const Operation& operation, size_t input, int opset) {
  const std::string name = operation.qualified_name();
  if (name == "Identity") return Read::PassedOn;
  const Operator* row = find_operator(name, opset);
  return row != nullptr && std::ranges::count(row->settings, input) > 0 ? Read::Setting
                                                                        : Read::Operand;
}

Reads find_reads(const Document& document, const ReadRule& rule) {
  return ReadSearch(document, rule).in(document.body);
}

}  // namespace netlap::onnx
