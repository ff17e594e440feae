#include "models/generate/generator.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "models/files/input_sizes.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr std::string_view kPast = "past_key_values.";
constexpr const char* kTokens = "input_ids";
constexpr const char* kScores = "logits";
constexpr const char* kEncoded = "encoder_hidden_states";
constexpr const char* kEncodedMask = "encoder_attention_mask";
constexpr const char* kMask = "attention_mask";

bool is_cache(const Signature& input) { return input.name.starts_with(kPast); }
/// The keys and values of the encoder's output are computed at the first step and never change.
bool grows(const Signature& cache) { return cache.name.find(".encoder.") == std::string::npos; }
std::string present_of(const Signature& cache) {
  return "present." + cache.name.substr(kPast.size());
}

void expect_output(const Network& network, const std::string& name) {
  if (std::ranges::count(network.outputs(), name, &Signature::name) > 0) return;
  fail("{} is not a decoder as Optimum exports them: it has no output \"{}\"", network.name(),
       name);
}

/// A cache of no tokens. Its first axis is the batch, and its other dynamic one the length.
Tensor empty_cache(const Signature& cache, int64_t batch) {
  Shape shape;
  for (const Dimension& axis : cache.shape.value_or(std::vector<Dimension>())) {
    shape.push_back(axis.size.value_or(shape.empty() ? batch : 0));
  }
  if (std::ranges::count(shape, 0) != 1) {
    fail("the cache \"{}\" needs one dynamic axis for its length, but is {}", cache.name,
         to_string(cache));
  }
  return Tensor({cache.dtype, shape});
}

/// Each row counts up from `first`.
Tensor positions(const Shape& shape, int64_t first) {
  const Tensor result({DType::I64, shape});
  int64_t i = 0;
  for (int64_t& position : result.values<int64_t>()) position = first + i++ % shape.back();
  return result;
}

/// The value of a decoder's input when `tokens` [batch, count] follow `past` cached ones. Empty
/// for an input of another kind.
Tensor step_input(const Signature& input, const Tensor& tokens, int64_t past) {
  const std::string& name = input.name;
  const int64_t batch = tokens.shape()[0];
  const int64_t count = tokens.shape()[1];
  if (name == kTokens) return tokens;
  if (name == kMask || name == "decoder_attention_mask") {
    return Tensor::full({input.dtype, {batch, past + count}}, 1);
  }
  if (name == "position_ids") return positions({batch, count}, past);
  if (name == "cache_position") return positions({count}, past);
  if (name == "token_type_ids") return Tensor::full({input.dtype, {batch, count}}, 0);
  if (name == "use_cache_branch") return Tensor::full({input.dtype, {1}}, past > 0 ? 1 : 0);
  if (name == "num_logits_to_keep") return Tensor::full({input.dtype, {}}, 1);
  return {};
}

NamedTensors step_inputs(const Model& model, const Tensor& tokens, int64_t past) {
  NamedTensors inputs;
  for (const Signature& input : model.network().inputs()) {
    if (const Tensor value = step_input(input, tokens, past)) {
      inputs[input.name] = value.cast(input.dtype);
    }
  }
  return inputs;
}

void expect_decoder(const Network& network) {
  if (find_input(network, kTokens) == nullptr) {
    refuse_input(network, fmt::format("a decoder needs an input \"{}\"", kTokens));
  }
  expect_output(network, kScores);
  for (const Signature& input : network.inputs()) {
    if (is_cache(input)) {
      if (grows(input)) expect_output(network, present_of(input));
    } else if (input.name != kEncoded && input.name != kEncodedMask &&
               !step_input(input, positions({1, 1}, 0), 0)) {
      fail("{} has an input \"{}\", which Optimum's decoders do not have", network.name(),
           input.name);
    }
  }
}

Model open_decoder(Network network, const std::shared_ptr<Backend>& backend,
                   const CompileOptions& options) {
  expect_decoder(network);
  Model model(std::move(network), backend, options);
  model.set_lengths(Lengths::Varying);
  return model;
}

}  // namespace

Generator::Generator(GenerativeNetworks networks, const std::shared_ptr<Backend>& backend,
                     const CompileOptions& options)
    : decoder_(open_decoder(std::move(networks.decoder), backend, options)) {
  if (networks.decoder_with_past) {
    with_past_ = open_decoder(*networks.decoder_with_past, backend, options);
  }
  for (const Signature& input : later_decoder().network().inputs()) {
    if (is_cache(input)) expect_output(decoder_.network(), present_of(input));
  }
  if (!networks.encoder) return;
  if (networks.encoder->inputs().empty() || networks.encoder->outputs().empty()) {
    fail("{} is not an encoder: it lacks an input or an output", networks.encoder->name());
  }
  encoder_.emplace(*networks.encoder, backend, options);
}

const Signature& Generator::main_input() const {
  return encoder_ ? encoder_->network().inputs()[0] : *find_input(decoder_.network(), kTokens);
}

std::optional<int64_t> Generator::fixed_batch() const {
  for (const Signature* input : {&main_input(), find_input(decoder_.network(), kTokens)}) {
    if (input->shape && !input->shape->empty() && input->shape->front().size) {
      return input->shape->front().size;
    }
  }
  return std::nullopt;
}

bool Generator::has_cache() const {
  return std::ranges::any_of((with_past_ ? *with_past_ : decoder_).network().inputs(), is_cache);
}

void Generator::encode(const Tensor& source) {
  if (source.rank() < 2) fail("the encoder needs a batch of sequences");
  const Network& network = encoder_->network();
  NamedTensors inputs = {{main_input().name, source.cast(main_input().dtype)}};
  if (const Signature* mask = find_input(network, kMask)) {
    inputs[kMask] = Tensor::full({mask->dtype, {source.shape()[0], source.shape()[1]}}, 1);
  }
  const std::string& output = network.outputs()[0].name;
  const DeviceTensor encoded = encoder_->step(inputs, {output}).keep(output);
  for (Model* model : {&decoder_, with_past_ ? &*with_past_ : nullptr}) {
    if (model == nullptr) continue;
    if (find_input(model->network(), kEncoded) != nullptr) model->hold(kEncoded, encoded);
    if (const Signature* mask = find_input(model->network(), kEncodedMask)) {
      const Shape shape = {encoded.shape().at(0), encoded.shape().at(1)};
      model->hold(kEncodedMask, Tensor::full({mask->dtype, shape}, 1));
    }
  }
}

Tensor Generator::last_scores(const Results& results) {
  last_plan_ = results.plan();
  const Tensor all = results.download(kScores).cast(DType::F32);
  if (all.rank() != 3 || all.shape()[0] != std::ssize(sequences_) || all.count() == 0) {
    fail("\"{}\" must be [batch, tokens, vocabulary], but is {}", kScores, to_string(all.type()));
  }
  const Shape shape = {all.shape()[0], all.shape()[2]};
  if (all.shape()[1] == 1) return all.reshaped(shape);
  const Tensor last({DType::F32, shape});
  const int64_t bytes = last.bytes() / shape[0];
  for (int64_t row = 0; row < shape[0]; ++row) {
    std::memcpy(last.data() + row * bytes, all.data() + ((row + 1) * all.shape()[1] - 1) * bytes,
                bytes);
  }
  return last;
}

Tensor Generator::start(const Tensor& prompt, const Tensor& source) {
  if (prompt.rank() != 2 || prompt.count() == 0) {
    fail("a prompt must be [batch, tokens], but is {}", to_string(prompt.type()));
  }
  const int64_t batch = prompt.shape()[0];
  length_ = prompt.shape()[1];
  const std::vector<int64_t> tokens = prompt.to_vector<int64_t>();
  sequences_.clear();
  for (auto row = tokens.begin(); row != tokens.end(); row += length_) {
    sequences_.emplace_back(row, row + length_);
  }
  decoder_.release();
  later_decoder().release();
  if (encoder_) encode(source);

  for (const Signature& input : decoder_.network().inputs()) {
    if (is_cache(input)) decoder_.hold(input.name, empty_cache(input, batch));
  }
  std::vector<Signature> caches = later_decoder().network().inputs();
  std::erase_if(caches, std::not_fn(is_cache));
  std::vector<std::string> outputs = {kScores};
  for (const Signature& cache : caches) outputs.push_back(present_of(cache));
  const Results results = decoder_.step(step_inputs(decoder_, prompt, 0), outputs);
  const Tensor scores = last_scores(results);

  std::vector<DeviceTensor> filled;  // holding one ends the results, so all are kept first
  for (const Signature& cache : caches) filled.push_back(results.keep(present_of(cache)));
  for (size_t i = 0; i < caches.size(); ++i) {
    later_decoder().hold(caches[i].name, filled[i]);
    if (grows(caches[i])) later_decoder().carry(present_of(caches[i]), caches[i].name);
  }
  return scores;
}

Tensor Generator::next(const std::vector<int64_t>& tokens) {
  if (tokens.empty() || tokens.size() != sequences_.size()) {
    fail("{} tokens are given for {} sequences", tokens.size(), sequences_.size());
  }
  const int64_t past = has_cache() ? length_ : 0;
  std::vector<int64_t> given;
  for (size_t row = 0; row < tokens.size(); ++row) {
    sequences_[row].push_back(tokens[row]);
    given.insert(given.end(), sequences_[row].begin() + past, sequences_[row].end());
  }
  const Tensor ids = Tensor::of({std::ssize(tokens), ++length_ - past}, given);
  Model& model = later_decoder();
  return last_scores(model.step(step_inputs(model, ids, past), {kScores}));
}

template <class Number>
Number Generator::total(Number (Model::*of)() const) const {
  return (decoder_.*of)() + (encoder_ ? (*encoder_.*of)() : 0) +
         (with_past_ ? (*with_past_.*of)() : 0);
}

double Generator::planning_seconds() const { return total(&Model::planning_seconds); }
double Generator::tuning_seconds() const { return total(&Model::tuning_seconds); }
int64_t Generator::plans_made() const { return total(&Model::plans_made); }

}  // namespace netlap
