#include "models/network.h"

#include <algorithm>

#include "models/expect_fit.h"
#include "models/onnx/cutter.h"
#include "models/onnx/importer.h"
#include "models/onnx/model_file.h"
#include "models/onnx/operators.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

bool fits(const TensorType& type, const Signature& signature) {
  const auto agrees = [](int64_t size, const Dimension& declared) {
    return !declared.size || *declared.size == size;
  };
  return type.dtype == signature.dtype &&
         (!signature.shape || std::ranges::equal(type.shape, *signature.shape, agrees));
}

std::string list_inputs(const Network& network) {
  if (network.inputs().empty()) return "the model needs no inputs";
  return "the model takes " + join(network.inputs(), ", ", [](const Signature& input) {
           return fmt::format("\"{}\" {}", input.name, to_string(input));
         });
}

void add_inputs(onnx::Importer& importer, const Network& network, const NamedTensors& inputs) {
  network.expect_supported();
  network.expect_inputs(inputs);
  for (const auto* declared : {&network.inputs(), &network.optional_inputs()}) {
    for (const Signature& input : *declared) {
      const auto given = inputs.find(input.name);
      if (given != inputs.end())
        importer.add_input(input.name, given->second.type(), given->second);
    }
  }
}

}  // namespace

void expect_fit(const TensorType& type, const Signature& signature) {
  if (fits(type, signature)) return;
  fail("the input \"{}\" must be {}, but is {}", signature.name, to_string(signature),
       to_string(type));
}

Network::Network(onnx::Document document)
    : document_(std::make_shared<const onnx::Document>(std::move(document))) {}

Network Network::load(const std::filesystem::path& path) {
  return Network(onnx::read_document(path));
}

Network Network::parse(std::string_view bytes, std::string name) {
  return Network(onnx::parse_document(bytes, std::move(name)));
}

const std::string& Network::name() const { return document_->name; }
const std::vector<Signature>& Network::inputs() const { return document_->inputs; }
const std::vector<Signature>& Network::optional_inputs() const {
  return document_->optional_inputs;
}
const std::vector<Signature>& Network::outputs() const { return document_->outputs; }
int Network::opset() const { return document_->opset; }
NamedTensors Network::initializers() const { return document_->body.initializers; }
void Network::save(const std::filesystem::path& path) const {
  onnx::write_document(*document_, path);
}

std::vector<OperatorUse> Network::operators() const {
  std::map<std::string, OperatorUse> uses;
  std::vector<std::pair<const onnx::Body*, int>> pending = {{&document_->body, opset()}};
  while (!pending.empty()) {
    const onnx::Body& body = *pending.back().first;
    const int version = pending.back().second;
    pending.pop_back();
    onnx::for_each_operation(body, [&](const onnx::Operation& operation) {
      const std::string name = operation.qualified_name();
      OperatorUse& use = uses.try_emplace(name, OperatorUse{name}).first->second;
      if (++use.count > 1 || onnx::find_operator(name, version)) return;
      const auto own = document_->functions.find(name);
      if (own == document_->functions.end()) {
        use.supported = operation.domain.empty() && onnx::has_standard_function(name, version);
      } else {
        pending.emplace_back(&own->second.body,
                             own->second.opset > 0 ? own->second.opset : version);
      }
    });
  }
  std::vector<OperatorUse> listed;
  for (const auto& [name, use] : uses) listed.push_back(use);
  return listed;
}

void Network::expect_supported() const {
  std::vector<OperatorUse> missing = operators();
  std::erase_if(missing, [](const OperatorUse& use) { return use.supported; });
  const auto is_blocked = [](const OperatorUse& use) {
    return use.name.starts_with("com.microsoft.nchwc.");
  };
  if (std::ranges::any_of(missing, is_blocked)) {
    fail(
        "{} has com.microsoft.nchwc operators, whose weights ONNX Runtime has laid out for one CPU "
        "in a way that the file does not record; save it with the level ORT_ENABLE_EXTENDED",
        name());
  }
  if (!missing.empty()) {
    fail("{} (opset {}) has unsupported operators: {}", name(), opset(),
         join(missing, ", ", [](const OperatorUse& use) {
           return use.count > 1 ? fmt::format("{} ({} nodes)", use.name, use.count) : use.name;
         }));
  }
  if (!document_->refusal.empty()) fail("{}: {}", name(), document_->refusal);
}

void Network::expect_inputs(const NamedTensors& inputs) const {
  for (const auto& [name, value] : inputs) {
    auto declared = std::ranges::find(document_->inputs, name, &Signature::name);
    if (declared == document_->inputs.end()) {
      declared = std::ranges::find(optional_inputs(), name, &Signature::name);
      if (declared == optional_inputs().end()) {
        fail("there is no input \"{}\"; {}", name, list_inputs(*this));
      }
    }
    if (!value) fail("the input \"{}\" holds no tensor", name);
    expect_fit(value.type(), *declared);
  }
  for (const Signature& input : document_->inputs) {
    if (inputs.contains(input.name)) continue;
    fail("the input \"{}\" is missing; {}", input.name, list_inputs(*this));
  }
}

Network Network::with_initializers(const NamedTensors& values) const {
  onnx::Document changed = *document_;
  for (const auto& [name, value] : values) {
    const auto found = changed.body.initializers.find(name);
    if (found == changed.body.initializers.end()) {
      fail("{} has no initializer \"{}\"", changed.name, name);
    }
    Tensor& current = found->second;
    if (value.shape() != current.shape()) {
      fail("the initializer \"{}\" is {}, but its new value is {}", name, to_string(current.type()),
           to_string(value.type()));
    }
    current = value.cast(current.dtype());
  }
  return Network(std::move(changed));
}

Graph Network::import(const std::vector<TensorType>& inputs, const ImportOptions& options) const {
  expect_supported();
  if (inputs.size() != document_->inputs.size()) {
    fail("{} inputs are given, but {}", inputs.size(), list_inputs(*this));
  }
  onnx::Importer importer(*document_, options);
  for (size_t i = 0; i < inputs.size(); ++i) {
    expect_fit(inputs[i], document_->inputs[i]);
    importer.add_input(document_->inputs[i].name, inputs[i], {});
  }
  importer.run();
  Trace trace = std::move(importer).finish();
  if (trace.guarded) fail("random numbers set shapes in {}, so no one graph serves it", name());
  return std::move(trace.graph);
}

Trace Network::trace(const NamedTensors& inputs, const ImportOptions& options) const {
  onnx::Importer importer(*document_, options);
  add_inputs(importer, *this, inputs);
  importer.run();
  return std::move(importer).finish();
}

Network Network::extract(const std::string& node, const NamedTensors& inputs) const {
  expect_supported();
  expect_inputs(inputs);
  std::vector<bool> kept;
  for (const onnx::Operation& operation : document_->body.operations) {
    const Source& source = operation.source;
    kept.push_back(source.name == node || source.module == node ||
                   source.module.starts_with(node + '.'));
  }
  if (std::ranges::count(kept, true) == 0) fail("{} has no node or module \"{}\"", name(), node);
  return Network(onnx::Cutter(*document_, inputs).cut(kept, node));
}

}  // namespace netlap
