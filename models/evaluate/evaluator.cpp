#include "models/evaluate/evaluator.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "models/classes/classes.h"
#include "models/classes/head.h"
#include "models/data/each_batch.h"
#include "models/onnx/training_mode.h"
#include "ops/launch/open_backend.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

std::string scored_name(const Network& network, const Loss& loss) {
  for (const Signature& output : network.outputs()) {
    if (loss.output.empty() || output.name == loss.output) return output.name;
  }
  fail("the model has no output \"{}\" to take the loss of; it has {}", loss.output,
       join(network.outputs(), ", ",
            [](const Signature& output) { return '"' + output.name + '"'; }));
}

/// The losses take logits, and the logarithm of a probability that has underflowed is infinite.
Network with_logits(const Network& network, const std::string& output, const Loss& loss) {
  const onnx::Document document = onnx::for_inference(network.document());
  if (loss.kind != Loss::Kind::CrossEntropy && loss.kind != Loss::Kind::Bce)
    return Network(document);
  return Network(
      onnx::without_final(document, output, loss.kind == Loss::Kind::Bce ? "Sigmoid" : "Softmax"));
}

/// Cuts a batch of one clip to its own length, if the network takes any.
void trim_clip(const Network& network, NamedTensors& batch) {
  const double share = batch.at(kInputShare).to_vector<double>().at(0);
  for (const Signature& input : network.inputs()) {
    if (input.shape && input.shape->back().size) return;
  }
  for (const Signature& input : network.inputs()) {
    Tensor& padded = batch.at(input.name);
    TensorType type = padded.type();
    type.shape.back() = std::llround(share * static_cast<double>(type.shape.back()));
    padded = Tensor(type, padded.memory());
  }
  batch.erase(kInputShare);
}

std::vector<double> values_or_ones(const NamedTensors& batch, const char* name, int64_t count) {
  if (!batch.contains(name)) return std::vector<double>(count, 1);
  if (batch.at(name).count() != count) {
    fail("\"{}\" must have one value for each of {} samples, but is {}", name, count,
         to_string(batch.at(name).type()));
  }
  return batch.at(name).to_vector<double>();
}

/// Without repeats and blanks.
std::vector<int64_t> collapsed(std::vector<int64_t> path, int64_t blank) {
  path.erase(std::unique(path.begin(), path.end()), path.end());
  std::erase(path, blank);
  return path;
}

std::string spelled(const std::vector<int64_t>& tokens, const Vocabulary& vocabulary) {
  std::vector<int64_t> path;
  for (const int64_t token : tokens) path.insert(path.end(), {token, vocabulary.blank()});
  return vocabulary.decode(path);
}

}  // namespace

Evaluator::Evaluator(const Network& network, EvaluatorOptions options,
                     std::shared_ptr<Backend> backend, CompileOptions compile)
    : options_(std::move(options)),
      output_(scored_name(network, options_.loss)),
      model_(with_logits(network, output_, options_.loss), std::move(backend), std::move(compile)),
      // Each length needs a plan, for which a GPU would have to compile kernels.
      scorer_(options_.single_clips ? open_backend("cpu") : model_.backend(), options_.loss,
              has_classes_last(network, output_)) {
  model_.set_lengths(options_.single_clips ? Lengths::Varying : Lengths::Exact);
}

void Evaluator::add(NamedTensors batch) {
  if (batch.empty() || batch.begin()->second.rank() == 0) fail("a batch needs samples on axis 0");
  const std::vector<double> weights =
      values_or_ones(batch, kSampleWeight, batch.begin()->second.shape()[0]);
  if (options_.single_clips) trim_clip(model_.network(), batch);
  const Results results =
      model_.step(inputs_in(batch, model_.network()), {output_}, Location::HostOrDevice);
  const Tensor output = options_.single_clips
                            ? results.download(output_)
                            : Tensor(results.type(output_), results.keep(output_).memory());

  NamedTensors labels;
  for (const char* name : {kTarget, kSampleWeight, kTargetLength, kInputShare})
    labels.insert(batch.extract(name));
  const BatchScores scores = scorer_.score(output_, output, labels);
  double terms = std::reduce(weights.begin(), weights.end());
  if (scores.classes > 0) {
    const double before = metrics_.labels;
    add_classes(scores, weights);
    terms = metrics_.labels - before;
  } else if (options_.loss.kind == Loss::Kind::Bce) {
    metrics_.labels += scores.labels;
    metrics_.correct += scores.correct;
  } else if (options_.loss.kind == Loss::Kind::Ctc) {
    add_transcripts(scores, labels, weights);
  }
  if (terms == 0) return;
  metrics_.loss_sum += scores.loss * terms;
  metrics_.loss_terms += terms;
}

void Evaluator::add_classes(const BatchScores& scores, const std::vector<double>& weights) {
  const std::vector<int64_t>& wanted = scores.wanted;
  metrics_.classes.resize(std::max<size_t>(metrics_.classes.size(), scores.classes));
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double weight = weights[i * weights.size() / wanted.size()];
    if (wanted[i] == kIgnoredClass || weight == 0) continue;
    ClassMetrics& own = metrics_.classes[wanted[i]];
    metrics_.labels += weight;
    own.labels += weight;
    if (scores.ranks[i] < std::min<int64_t>(5, scores.classes)) metrics_.in_top5 += weight;
    if (scores.ranks[i] == 0) {
      metrics_.correct += weight;
      own.correct += weight;
    } else if (scores.best[i] != wanted[i]) {
      own.mistaken_for[scores.best[i]] += weight;
    }
  }
}

void Evaluator::add_transcripts(const BatchScores& scores, const NamedTensors& labels,
                                const std::vector<double>& weights) {
  const int64_t rows = std::ssize(weights);
  const std::vector<int64_t> texts = labels.at(kTarget).to_vector<int64_t>();
  const std::vector<double> lengths = values_or_ones(labels, kTargetLength, rows);
  const std::vector<double> shares = values_or_ones(labels, kInputShare, rows);
  const auto start_of_row = [&](const std::vector<int64_t>& table, int64_t row, double count) {
    const int64_t width = std::ssize(table) / rows;
    const auto first = table.begin() + row * width;
    return std::vector(first, first + std::clamp<int64_t>(std::llrint(count), 0, width));
  };
  const int64_t frames = std::ssize(scores.best) / rows;
  for (int64_t row = 0; row < rows; ++row) {
    if (weights[row] == 0) continue;
    const std::vector<int64_t> reference = start_of_row(texts, row, lengths[row]);
    const std::vector<int64_t> heard =
        collapsed(start_of_row(scores.best, row, shares[row] * static_cast<double>(frames)),
                  options_.loss.blank);
    metrics_.tokens.add_tokens(reference, heard);
    if (!options_.vocabulary) continue;
    const std::string right = spelled(reference, *options_.vocabulary);
    const std::string found = spelled(heard, *options_.vocabulary);
    metrics_.words.add_words(right, found);
    metrics_.characters.add_characters(right, found);
  }
}

}  // namespace netlap
