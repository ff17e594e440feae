#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "graph/options.h"
#include "models/transcribe/transcript.h"

namespace netlap {

class Backend;
class ModelFolder;

struct TranscribeOptions {
  std::string language;    ///< a code such as "de"; if empty, each recording's is detected
  bool translate = false;  ///< into English
  /// Whisper marks its phrases even in a clip that fits one window. That can change the text.
  bool timestamps = false;
  /// Whisper gets a long recording as independent windows, cut at pauses, which can share a batch.
  /// Otherwise each window starts where the last phrase of the one before it ended.
  bool chunked = false;
  int64_t batch = 1;  ///< the most windows that run at once
};

/// Turns speech into text, by greedy decoding.
class Transcriber {
 public:
  /// Samples at `sample_rate()`.
  using Recording = std::vector<float>;
  /// Is told how many seconds of all the recordings are done.
  using Progress = std::function<void(double)>;

  /// Opens an export of Whisper or of a CTC model: a folder, or a network in it. Throws an
  /// InputError that names a file that is missing, or an option that the model cannot follow.
  static std::unique_ptr<Transcriber> open(const std::filesystem::path& path,
                                           const TranscribeOptions& options,
                                           const std::shared_ptr<Backend>& backend,
                                           const CompileOptions& compile = {});

  virtual ~Transcriber() = default;

  virtual int64_t sample_rate() const = 0;
  /// One for each recording. Windows of different recordings share batches.
  virtual std::vector<Transcript> transcribe(std::vector<Recording> recordings,
                                             const Progress& progress) = 0;
};

std::unique_ptr<Transcriber> whisper_transcriber(const ModelFolder& folder,
                                                 const TranscribeOptions& options,
                                                 const std::shared_ptr<Backend>& backend,
                                                 const CompileOptions& compile);

std::unique_ptr<Transcriber> ctc_transcriber(const ModelFolder& folder,
                                             const TranscribeOptions& options,
                                             const std::shared_ptr<Backend>& backend,
                                             const CompileOptions& compile);

}  // namespace netlap
