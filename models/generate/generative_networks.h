#pragma once

#include <optional>

#include "models/files/model_folder.h"
#include "models/network.h"

namespace netlap {

/// The networks of a model that generates tokens, in one of the forms that Optimum exports.
struct GenerativeNetworks {
  std::optional<Network> encoder;
  /// Takes the prompt. It also takes the later tokens, unless there is a `decoder_with_past`.
  Network decoder;
  std::optional<Network> decoder_with_past;

  /// Prefers a merged decoder, which holds the weights once, unless another is named. Throws an
  /// InputError that names a network that is missing.
  static GenerativeNetworks load(const ModelFolder& folder);
};

/// Whether any of the folder's networks is an encoder or a decoder by its name.
bool has_encoder_or_decoder(const ModelFolder& folder);

}  // namespace netlap
