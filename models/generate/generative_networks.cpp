#include "models/generate/generative_networks.h"

#include "models/files/input_sizes.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr std::string_view kEncoder = "encoder_model";
constexpr std::string_view kMerged = "decoder_model_merged";
constexpr std::string_view kFirst = "decoder_model";
constexpr std::string_view kLater = "decoder_with_past_model";

}  // namespace

bool has_encoder_or_decoder(const ModelFolder& folder) {
  if (folder.is_named_file() && (folder.named_role().empty() || folder.named_role() == "model")) {
    return false;
  }
  return folder.network(kEncoder) || folder.network(kMerged) || folder.network(kFirst) ||
         folder.network(kLater);
}

GenerativeNetworks GenerativeNetworks::load(const ModelFolder& folder) {
  const auto need = [&](std::string_view role, std::string_view names) {
    const auto path = folder.network(role);
    if (!path) fail("{} lacks {}, at the top or under onnx/", folder.path().string(), names);
    return Network::load(*path);
  };
  GenerativeNetworks networks;
  const bool wants_apart = folder.named_role() == kFirst || folder.named_role() == kLater;
  if (!has_encoder_or_decoder(folder)) {
    networks.decoder = Network::load(folder.single_network());
  } else if (const auto merged = wants_apart ? std::nullopt : folder.network(kMerged)) {
    networks.decoder = Network::load(*merged);
  } else {
    networks.decoder = need(kFirst, "decoder_model_merged.onnx or decoder_model.onnx");
    if (const auto later = folder.network(kLater))
      networks.decoder_with_past = Network::load(*later);
  }
  if (find_input(networks.decoder, "encoder_hidden_states") != nullptr) {
    networks.encoder = need(kEncoder, "encoder_model.onnx");
  }
  return networks;
}

}  // namespace netlap
