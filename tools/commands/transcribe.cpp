#include <algorithm>
#include <cmath>
#include <map>

#include "models/audio/audio_file.h"
#include "models/transcribe/transcriber.h"
#include "ops/launch/open_backend.h"
#include "runtime/base/digits.h"
#include "runtime/base/file.h"
#include "runtime/base/notice.h"
#include "runtime/base/stopwatch.h"
#include "tools/cli/shared_options.h"
#include "tools/cli/terminal.h"
#include "tools/profile/record.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

/// A day's samples take 5 GiB. The limit stops a file that only claims to be longer.
constexpr int64_t kMostHours = 24;
/// Files are read ahead to fill a batch, until they last this long together.
constexpr double kMostSecondsAhead = 2 * 3600;

/// Where --srt or --vtt puts each recording's subtitles.
class SubtitleFiles {
 public:
  /// Throws now if a file could not be written, or would be written twice.
  SubtitleFiles(const Arguments& arguments, std::string option,
                std::string (*text)(const Transcript&))
      : arguments_(arguments), option_(std::move(option)), text_(text) {
    if (!arguments.has(option_)) return;
    const fs::path target = arguments.text(option_);
    if (!names_folder(target)) {
      if (arguments.operands.size() == 2) return;
      fail("for several recordings, --{0} needs a folder, as in --{0} subtitles/", option_);
    }
    std::map<fs::path, std::string> sources;
    for (const std::string& audio : std::span(arguments.operands).subspan(1)) {
      const fs::path& path = paths_[audio] =
          target / (fs::path(audio).stem().string() + '.' + option_);
      if (const std::string& first = sources.emplace(path, audio).first->second; first != audio) {
        fail("the subtitles of {} and {} would both be {}", first, audio, path.string());
      }
    }
    fs::create_directories(target);
    for (const auto& [path, audio] : sources) check_writable(path);
  }

  void write(const std::string& audio, const Transcript& transcript) const {
    if (paths_.contains(audio)) {
      write_file(paths_.at(audio), text_(transcript));
    } else if (arguments_.has(option_)) {
      write_output(arguments_, option_, text_(transcript));
    }
  }

 private:
  const Arguments& arguments_;
  std::string option_;
  std::string (*text_)(const Transcript&);
  std::map<std::string, fs::path> paths_;  ///< by recording, if the option names a folder
};

struct Outcome {
  std::string file;
  double seconds = 0;
  std::optional<Transcript> transcript;
  std::string error;  ///< if there is no transcript
};

Json segment_json(const Segment& segment) {
  const auto rounded = [](double seconds) { return std::round(seconds * 1000) / 1000; };
  return Json::object(
      {{"start", rounded(segment.start)}, {"end", rounded(segment.end)}, {"text", segment.text}});
}

Json text_json(const Outcome& outcome) {
  return outcome.transcript ? Json(outcome.transcript->text) : Json();
}

Json file_json(const Outcome& outcome) {
  if (!outcome.transcript) return Json::object({{"file", outcome.file}, {"error", outcome.error}});
  const Transcript& transcript = *outcome.transcript;
  return Json::object({{"file", outcome.file},
                       {"seconds", outcome.seconds},
                       {"language", transcript.language.empty() ? Json() : transcript.language},
                       {"text", transcript.text},
                       {"segments", Json::array(transcript.segments, segment_json)}});
}

TranscribeOptions read_options(const Arguments& arguments, const DeviceInfo& device) {
  constexpr int64_t kCpuBatch = 4;
  constexpr int64_t kGpuBatch = 16;
  return {.language = arguments.text("language"),
          .translate = arguments.has("translate"),
          .timestamps = arguments.has("timestamps") || arguments.has("srt") || arguments.has("vtt"),
          .chunked = arguments.has("chunked"),
          .batch = arguments.integer(
              "batch", device.kind == DeviceKind::Cpu ? kCpuBatch : kGpuBatch, 1, 1024)};
}

class Job {
 public:
  explicit Job(const Arguments& arguments)
      : arguments_(arguments),
        subtitles_{{arguments, "srt", srt_text}, {arguments, "vtt", vtt_text}},
        compile_(read_compile_options(arguments)),
        backend_(open_backend(read_device(arguments))),
        options_(read_options(arguments, backend_->device().info())),
        transcriber_(Transcriber::open(arguments.operands[0], options_, backend_, compile_)) {
    for (const std::string& file : std::span(arguments.operands).subspan(1))
      outcomes_.push_back({file});
  }

  Status run() {
    watch_ = {};
    for (size_t next = 0; next < outcomes_.size();) next = transcribe_from(next);
    const double seconds = watch_.seconds();
    write_json(arguments_, Json::object({{"schema", kSchema},
                                         {"model", arguments_.operands[0]},
                                         {"device", backend_->device().info().name},
                                         {"precision", name_of(compile_.precision)},
                                         {"audio_seconds", seconds_done_},
                                         {"seconds", seconds},
                                         {"times_real_time", seconds_done_ / seconds},
                                         {"transcripts", Json::array(outcomes_, text_json)},
                                         {"files", Json::array(outcomes_, file_json)}}));
    if (seconds_done_ > 0) {
      notice(fmt::format("{} of audio in {}, {}", format_seconds(seconds_done_),
                         format_seconds(seconds), speed(seconds_done_)));
    }
    const auto failed =
        std::ranges::count_if(outcomes_, [](const Outcome& o) { return !o.transcript; });
    if (failed > 0 && outcomes_.size() > 1) {
      print_error(fmt::format("{} of the {} files could not be read", failed, outcomes_.size()));
    }
    return failed > 0 ? Status::BadInput : Status::Done;
  }

 private:
  std::string speed(double audio_seconds) const {
    return three_digits(audio_seconds / watch_.seconds()) + " times real time";
  }

  /// Does the files that can share batches with this one, and returns the first that is left.
  size_t transcribe_from(size_t first) {
    std::vector<Transcriber::Recording> recordings;
    std::vector<Outcome*> readable;
    double seconds = 0;
    size_t end = first;
    while (end < outcomes_.size() && std::ssize(recordings) < options_.batch &&
           seconds < kMostSecondsAhead) {
      Outcome& outcome = outcomes_[end++];
      progress("reading " + outcome.file);
      try {
        recordings.push_back(read_audio(outcome.file, transcriber_->sample_rate(), kMostHours));
      } catch (const InputError& error) {
        print_error(outcome.error = error.what());
        continue;
      }
      // Lossy formats overshoot a little, but floats on the scale of integers give nonsense.
      if (std::ranges::any_of(recordings.back(), [](float x) { return std::abs(x) > 16; })) {
        notice(outcome.file + " has samples far outside [-1, 1], so its text may be wrong");
      }
      outcome.seconds = static_cast<double>(recordings.back().size()) / transcriber_->sample_rate();
      seconds += outcome.seconds;
      readable.push_back(&outcome);
    }
    const std::string which =
        end - first == 1 ? outcomes_[first].file
                         : fmt::format("files {} to {} of {}", first + 1, end, outcomes_.size());
    const auto report = [&](double done) {
      const double all = seconds_done_ + done;
      progress(fmt::format("transcribing {}: {:.0f}%{}", which, 100 * done / seconds,
                           all > 0 ? ", " + speed(all) : ""));
    };
    std::vector<Transcript> transcripts = transcriber_->transcribe(std::move(recordings), report);
    seconds_done_ += seconds;
    for (size_t i = 0; i < readable.size(); ++i) {
      deliver(readable[i]->file, readable[i]->transcript.emplace(std::move(transcripts[i])));
    }
    return end;
  }

  void deliver(const std::string& file, const Transcript& transcript) const {
    for (const SubtitleFiles& subtitles : subtitles_) subtitles.write(file, transcript);
    if (transcript.text.empty()) notice("no speech was found in " + file);
    const std::string lead = outcomes_.size() > 1 ? file + ": " : "";
    if (!arguments_.has("timestamps")) return print_line("{}{}", lead, transcript.text);
    for (const Segment& segment : transcript.segments) {
      print_line("{}[{} --> {}] {}", lead, clock_time(segment.start), clock_time(segment.end),
                 segment.text);
    }
  }

  const Arguments& arguments_;
  std::vector<SubtitleFiles> subtitles_;
  CompileOptions compile_;
  std::shared_ptr<Backend> backend_;
  TranscribeOptions options_;
  std::unique_ptr<Transcriber> transcriber_;
  std::vector<Outcome> outcomes_;
  Stopwatch watch_;
  double seconds_done_ = 0;
};

/// Pins and saved choices belong to one plan, and a transcription has many.
OptionGroup general_tuning_options() {
  OptionGroup group = tuning_options();
  std::erase_if(group.options, [](const Option& option) {
    return option.name == "pin" || option.name.ends_with("choices");
  });
  return group;
}

}  // namespace

Command transcribe_command() {
  const OptionGroup results{
      "Results",
      {{"timestamps", "", "Print each phrase on a line of its own, with its times"},
       {"srt", "PATH", "Write SubRip subtitles to a file, or into a folder such as subtitles/",
        Option::Kind::Output},
       {"vtt", "PATH", "Write WebVTT subtitles, likewise", Option::Kind::Output},
       json_option()}};
  const OptionGroup decoding{
      "Decoding",
      {{"language", "CODE", "The spoken language, such as en or de (default: Whisper detects it)"},
       {"translate", "", "Have Whisper translate into English"},
       {"chunked", "", "Cut a long recording at pauses, so that Whisper can batch its windows"},
       {"batch", "N", "Windows of 30 s that run at once (default: 4 on a CPU, 16 on a GPU)"}}};
  return {.name = "transcribe",
          .summary = "Turn speech into text or subtitles, with Whisper or a CTC model",
          .operands = "FOLDER AUDIO...",
          .least_operands = 2,
          .most_operands = SIZE_MAX,
          .examples =
              {"netlap transcribe whisper-tiny speech.wav",
               "netlap transcribe whisper-tiny talk.mp3 --language de --srt talk.srt",
               "netlap transcribe whisper-small calls/*.flac --precision fp16 --json calls.json"},
          .groups = {results, decoding, device_options(), precision_options(),
                     general_tuning_options()},
          .run = [](const Arguments& arguments) { return Job(arguments).run(); }};
}

}  // namespace netlap
