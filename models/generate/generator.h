#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "models/generate/generative_networks.h"
#include "models/model.h"

namespace netlap {

/// Runs a batch of sequences through a decoder, one token at a time, and leaves the choice of each
/// token to the caller. It knows the inputs by Optimum's names, and makes the masks and positions
/// itself. Each `present.*` output feeds the `past_key_values.*` input of the next step, and stays
/// on the device. A decoder without such a cache is given the whole sequence at every step.
class Generator {
 public:
  /// Throws an InputError that names an input which it could not fill.
  Generator(GenerativeNetworks networks, const std::shared_ptr<Backend>& backend,
            const CompileOptions& options = {});

  bool has_encoder() const { return encoder_.has_value(); }
  /// The encoder's features or tokens; without an encoder, the decoder's tokens.
  const Signature& main_input() const;
  /// Nothing if the export takes any number of sequences.
  std::optional<int64_t> fixed_batch() const;

  /// Begins new sequences with `prompt` [batch, tokens], after encoding `source` if there is an
  /// encoder. Returns the scores of each sequence's next token, f32 [batch, vocabulary].
  Tensor start(const Tensor& prompt, const Tensor& source = {});
  /// Appends a token to each sequence, and returns the scores of the next.
  Tensor next(const std::vector<int64_t>& tokens);
  /// The tokens in each sequence, with its prompt.
  int64_t length() const { return length_; }

  /// The plan that gave the latest scores.
  const std::shared_ptr<Executable>& last_plan() const { return last_plan_; }
  /// Totals over its networks; see Model.
  double planning_seconds() const;
  double tuning_seconds() const;
  int64_t plans_made() const;

 private:
  Model& later_decoder() { return with_past_ ? *with_past_ : decoder_; }
  bool has_cache() const;
  template <class Number>
  Number total(Number (Model::*of)() const) const;

  void encode(const Tensor& source);
  Tensor last_scores(const Results& results);

  std::optional<Model> encoder_;
  Model decoder_;
  std::optional<Model> with_past_;
  std::vector<std::vector<int64_t>> sequences_;
  int64_t length_ = 0;
  std::shared_ptr<Executable> last_plan_;
};

}  // namespace netlap
