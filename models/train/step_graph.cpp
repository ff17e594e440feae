#include "models/train/step_graph.h"

#include <algorithm>

#include "graph/autodiff/gradients.h"
#include "graph/passes/join_conv_norms.h"
#include "graph/passes/merge_products.h"
#include "graph/prepare.h"
#include "models/classes/classes.h"
#include "models/train/gradient_buckets.h"
#include "models/train/lossy_export.h"
#include "models/train/trainable.h"
#include "models/train/update.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

bool computes_in_fp16(const Graph& graph) {
  return std::ranges::any_of(graph.nodes,
                             [](const Node& node) { return node.types[0].dtype == DType::F16; });
}

void expect_known_names(const Network& network, const BatchTypes& batch) {
  std::vector<std::string> known = {kTarget, kSampleWeight, kTargetLength, kInputShare};
  for (const Signature& input : network.inputs()) known.push_back(input.name);
  const auto listed = [&] {
    return join(network.inputs(), ", ", [](const Signature& in) { return '"' + in.name + '"'; });
  };
  for (const auto& [name, type] : batch) {
    if (std::ranges::find(known, name) != known.end()) continue;
    fail("the batch holds \"{}\", but the model takes {} and the loss \"{}\"", name, listed(),
         kTarget);
  }
  for (const Signature& input : network.inputs()) {
    if (batch.contains(input.name)) continue;
    fail("the batch lacks \"{}\"; the model takes {}", input.name, listed());
  }
}

}  // namespace

StepWriter::StepWriter(Network network, TrainOptions training, CompileOptions options,
                       const Target& target, const ProcessGroup* ranks)
    : network_(std::move(network)),
      training_(std::move(training)),
      options_(std::move(options)),
      target_(target),
      ranks_(ranks) {
  check(training_);
}

Graph StepWriter::import(const BatchTypes& batch, Purpose purpose) const {
  expect_known_names(network_, batch);
  std::vector<TensorType> types;
  for (const Signature& input : network_.inputs()) types.push_back(batch.at(input.name));
  const bool trains = purpose == Purpose::Training;
  return network_.import(types, {.training = true,
                                 .freeze_batch_norm = training_.freeze_batch_norm || !trains,
                                 .dropout = trains});
}

Graph StepWriter::forward(const BatchTypes& batch, Purpose purpose) {
  Graph graph = import(batch, purpose);
  const std::vector<std::string> held = hold_parameters(graph, training_.freeze);
  if (!pack_) warn_of_lossy_export(graph);
  graph = prepare(std::move(graph), options_);
  if (!pack_) {
    ParameterPack pack(graph, scored_output(graph, training_.loss).value);
    announce_parameters(pack, held, network_.initializers());
    pack_ = std::move(pack);
  }
  pack_->make_leaves(graph);
  if (purpose == Purpose::Training) {
    if (options_.tensor_ops) join_conv_norms(graph, target_);
    if (target_.is_gpu) merge_products(graph, MergedWeights::Variables);
    keep_for_gradients(graph);
  }
  return graph;
}

void StepWriter::add_backward_and_update(Builder& b, const LossValues& loss,
                                         bool sums_over_ranks) const {
  const DType real = needs_.loss_type;
  const Value scale = needs_.loss_scale ? loss_scale_variable(b, training_) : Value{};
  Value seed = scale ? b.cast(scale, real) : b.scalar(1, real);
  Value mean = loss.loss;
  if (sums_over_ranks) {
    // Each rank divides by the weight of the global batch. The gradients then add up to those of
    // one rank with all the samples, however unequal the shares are.
    const Values sums = sum_over_ranks(b, *ranks_, {loss.total, loss.weight});
    const Value weight = b.max(sums[1], kLeastWeight);
    mean = b.div(sums[0], weight);
    seed = b.where(b.less(0.0, sums[1]), b.div(seed, weight), 0.0);
  }
  Values each = pack_->leaves(b);
  if (loss.loss) {
    each = add_gradients(b, sums_over_ranks ? loss.total : loss.loss, seed, each);
  } else {
    // Constant zeros would take memory of their own, whereas computed ones lie in the arena.
    const Value never =
        b.less(b.variable(kBatchCount, Tensor::full({DType::I64, {}}, 0), false), 0.0);
    for (Value& leaf : each) leaf = b.broadcast(b.cast(never, b.dtype(leaf)), b.shape(leaf));
  }
  b.set_origin(Origin({"gradients", "Gradients", "optimizer"}, Phase::Update));
  const Values gradients =
      sums_over_ranks ? flatten_and_sum(b, *ranks_, *pack_, each) : pack_->flatten(b, each);
  b.output("netlap.report", add_update(b, *pack_, training_, mean, gradients, scale));
  for (const Value gradient : gradients) {
    b.output(fmt::format("netlap.gradients.{}", name_of(b.dtype(gradient))), gradient);
  }
}

Graph StepWriter::write_idle() const {
  Builder b;
  if (needs_.random_state) b.variable(kRandomState, Tensor::full({DType::I64, {}}, 0), false);
  const Value zero = b.scalar(0, needs_.loss_type);
  add_backward_and_update(b, {.total = zero, .weight = zero}, true);
  return std::move(b).finish();
}

StepGraph StepWriter::write(const BatchTypes& batch, Purpose purpose) {
  const bool sums = purpose == Purpose::Training && ranks_ != nullptr && ranks_->communicator();
  return sums && pack_ && batch.empty() ? StepGraph{write_idle()} : write(batch, purpose, sums);
}

Graph StepWriter::write_alone(const BatchTypes& batch) {
  return write(batch, Purpose::Training, false).graph;
}

StepGraph StepWriter::write(const BatchTypes& batch, Purpose purpose, bool sums_over_ranks) {
  Builder b(forward(batch, purpose));
  const std::vector<Output> outputs = b.graph().outputs;
  const bool keeps_outputs = purpose == Purpose::Evaluation || training_.keep_outputs;
  const LossValues loss = add_loss(
      b, training_.loss, batch,
      {has_classes_last(network_, training_.loss.output), target_.is_gpu && !keeps_outputs});
  b.clear_outputs();
  if (purpose == Purpose::Training) {
    needs_ = {b.dtype(loss.loss), computes_in_fp16(b.graph()), uses_random_state(b.graph())};
    add_backward_and_update(b, loss, sums_over_ranks);
  } else {
    Values report = {loss.loss, loss.labels, loss.correct, loss.weight};
    for (Value& entry : report) entry = b.reshape(entry, {1});
    b.output("netlap.report", b.concat(report, 0));
  }
  if (keeps_outputs) {
    for (const auto& [name, value] : outputs) b.output(name, value);
  }
  Graph graph = std::move(b).finish();
  pack_->place_leaves(graph);
  if (sums_over_ranks) start_collectives_early(graph);
  return {std::move(graph), loss.classes};
}

}  // namespace netlap
