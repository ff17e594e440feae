#include "models/quantize/layers.h"

#include <algorithm>
#include <set>

#include "graph/ir/leaves.h"
#include "graph/passes/find_spectral_work.h"
#include "models/onnx/attribute_or.h"
#include "models/onnx/importer.h"
#include "ops/primitives/conv.h"

namespace netlap {
namespace {

using onnx::Operation;

/// No 8-bit instruction gains on so few, and they are usually the pixels or samples themselves.
constexpr int64_t kMostChannelsLeftAlone = 4;

bool is(const Operation& operation, std::string_view op) {
  return operation.domain.empty() && operation.source.op == op;
}

bool has_flag(const Operation& operation, std::string_view name) {
  return onnx::attribute_or<int64_t>(operation, name, 0) != 0;
}

std::optional<WeightedLayer> layer_of(const Operation& operation, onnx::Importer& importer) {
  const bool is_conv = is(operation, "Conv");
  if (!is_conv && !is(operation, "Gemm") && !is(operation, "MatMul")) return std::nullopt;
  const std::optional<Tensor> weight = importer.constant_of(operation.inputs[1]);
  if (!weight || widened(weight->dtype()) != DType::F32 || weight->count() == 0 ||
      (!is_conv && weight->type().rank() != 2) || importer.constant_of(operation.inputs[0])) {
    return std::nullopt;
  }
  WeightedLayer layer{operation.source,
                      operation.inputs[0],
                      operation.outputs[0],
                      operation.inputs[1],
                      *weight,
                      is_conv || has_flag(operation, "transB") ? 0 : 1};
  layer.input_axis = is_conv ? 1 - weight->type().rank() : has_flag(operation, "transA") ? -2 : -1;
  if (weight->shape()[1 - layer.channel_axis] <= kMostChannelsLeftAlone) {
    layer.stays_float = "each output reads too few input channels";
  }
  return layer;
}

/// Fills in what only the imported graph shows.
void consult_graph(const Graph& graph, std::vector<WeightedLayer>& layers) {
  const std::vector<bool> spectral = find_spectral_work(graph);
  for (int i = 0; i < graph.size(); ++i) {
    const Node& node = graph.nodes[i];
    if (!node.op.traits().uses_tensor_cores || node.origin.sources().empty()) continue;
    const auto layer =
        std::ranges::find(layers, node.origin.sources().front(), &WeightedLayer::source);
    if (layer == layers.end()) {
      if (node.inputs.size() > 1 && graph.producer(node.input(1)).as<Constant>()) {
        layers.push_back(
            {.source = node.origin.sources().front(),
             .stays_float = "only Conv, Gemm and MatMul on float weights are quantised"});
      }
      continue;
    }
    layer->pads = node.as<Conv>() && node.as<Conv>()->window.is_padded();
    if (spectral[i]) layer->stays_float = "it is part of a spectrogram";
  }
}

void find_residuals(const onnx::Body& body, onnx::Importer& importer,
                    std::vector<WeightedLayer>& layers) {
  std::multiset<std::string> reads(body.outputs.begin(), body.outputs.end());
  for (const Operation& operation : body.operations) {
    for (const std::string& name : operation.reads()) reads.insert(name);
  }
  // The results of convolutions that have one reader, as they are and after a batch norm.
  std::map<std::string, size_t> makers;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (layers[i].source.op == "Conv" && reads.count(layers[i].output) == 1) {
      makers[layers[i].output] = i;
    }
  }
  const auto maker_of = [&](const std::string& name) {
    return makers.contains(name) ? std::optional(makers.at(name)) : std::nullopt;
  };
  for (const Operation& operation : body.operations) {
    const onnx::Names& in = operation.inputs;
    if (is(operation, "BatchNormalization") && maker_of(in[0]) &&
        reads.count(operation.outputs[0]) == 1) {
      makers[operation.outputs[0]] = makers.at(in[0]);
    }
    if (!(is(operation, "Add") || is(operation, "Sum")) || in.size() != 2 ||
        !(maker_of(in[0]) || maker_of(in[1])) ||
        importer.type_of(in[0]) != importer.type_of(in[1])) {
      continue;
    }
    // Of two convolutions, the one that shares its input with another layer is the shortcut.
    const auto branches = [&](size_t i) { return reads.count(layers[*maker_of(in[i])].input) > 1; };
    const size_t shortcut = !maker_of(in[0]) || (maker_of(in[1]) && branches(0)) ? 0 : 1;
    layers[*maker_of(in[1 - shortcut])].residual = {operation.outputs[0], shortcut, in[shortcut],
                                                    maker_of(in[shortcut])};
  }
}

}  // namespace

std::vector<WeightedLayer> find_weighted_layers(const Network& network,
                                                const NamedTensors& inputs) {
  network.expect_supported();
  network.expect_inputs(inputs);
  const onnx::Body& body = network.document().body;
  const ImportOptions inference;
  onnx::Importer importer(network.document(), inference);
  for (const auto& [name, value] : inputs) importer.add_input(name, value.type(), value);
  importer.run();
  std::vector<WeightedLayer> layers;
  for (const Operation& operation : body.operations) {
    if (std::optional<WeightedLayer> layer = layer_of(operation, importer))
      layers.push_back(*layer);
  }
  find_residuals(body, importer, layers);
  consult_graph(std::move(importer).finish().graph, layers);
  return layers;
}

}  // namespace netlap
