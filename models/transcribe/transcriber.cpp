#include "models/transcribe/transcriber.h"

#include "models/generate/generative_networks.h"

namespace netlap {

std::unique_ptr<Transcriber> Transcriber::open(const std::filesystem::path& path,
                                               const TranscribeOptions& options,
                                               const std::shared_ptr<Backend>& backend,
                                               const CompileOptions& compile) {
  const ModelFolder folder(path);
  const auto open_kind = has_encoder_or_decoder(folder) ? whisper_transcriber : ctc_transcriber;
  return open_kind(folder, options, backend, compile);
}

}  // namespace netlap
