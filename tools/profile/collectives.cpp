#include "tools/profile/collectives.h"

#include <algorithm>
#include <map>

#include "ops/primitives/all_reduce.h"
#include "runtime/base/text.h"
#include "tools/cli/arguments.h"

namespace netlap {
namespace {

constexpr int64_t kMostCards = 1 << 20;

bool is_collective(const OpRecord& op) { return op.info.op == AllReduce::kName; }

/// When ops other than collectives ran.
class Computing {
 public:
  explicit Computing(const ProfileRecord& record) {
    std::vector<Span> spans = record.timeline;
    std::erase_if(spans, [&](const Span& span) { return is_collective(record.ops[span.launch]); });
    std::ranges::sort(spans, {}, &Span::start);
    for (const Span& span : spans) {
      if (periods_.empty() || span.start > periods_.back().second) {
        periods_.emplace_back(span.start, span.end);
      }
      periods_.back().second = std::max(periods_.back().second, span.end);
      if (record.ops[span.launch].phase() == Phase::Backward) {
        backward_end_ = std::max(backward_end_, span.end);
      }
    }
  }

  /// How long they had run by that time.
  double before(double time) const {
    double seconds = 0;
    for (const auto& [start, end] : periods_) seconds += std::clamp(time, start, end) - start;
    return seconds;
  }

  double backward_end() const { return backward_end_; }

 private:
  std::vector<std::pair<double, double>> periods_;
  double backward_end_ = 0;
};

/// A reduce-scatter and an all-gather, each of `cards - 1` hops that move one card's share.
double ring_seconds(int64_t bytes, int64_t cards, const Link& link) {
  const double share = static_cast<double>(bytes) / static_cast<double>(cards);
  return 2 * static_cast<double>(cards - 1) *
         (share / link.bytes_per_second + link.latency_seconds);
}

PredictedStep predict(const ProfileRecord& record, const Prediction& basis, int64_t cards) {
  const Computing computing(record);
  PredictedStep step{.cards = cards};
  // These count only the time in which ops compute, and so leave out the waits that were measured.
  double last_gradient = computing.before(computing.backward_end());
  double link_free = 0;
  for (const Collective& collective : collectives_of(record)) {
    const double seconds = ring_seconds(collective.bytes, cards, basis.link);
    step.collective_seconds += seconds;
    // The backward pass waits for the loss, and a CPU waits for every collective.
    if (record.ops[collective.op].phase() == Phase::Forward ||
        record.device.kind == DeviceKind::Cpu) {
      step.exposed_seconds += seconds;
      continue;
    }
    const double ready = computing.before(collective.start);
    last_gradient = std::max(last_gradient, ready);
    link_free = std::max(link_free, ready) + seconds;
  }
  step.exposed_seconds += std::max(link_free - last_gradient, 0.0);
  step.step_seconds = basis.compute_seconds + step.exposed_seconds;
  return step;
}

/// With no times yet.
std::optional<Prediction> read_request(const Arguments& given) {
  if (!given.has("link-speed")) {
    if (!given.has("predict-gpus") && !given.has("link-latency")) return std::nullopt;
    fail("a prediction needs --link-speed, in GB/s");
  }
  Prediction request{
      .link = {1e9 * given.number("link-speed", 0, 1e-6), 1e-6 * given.number("link-latency", 2)}};
  for (const std::string& count : split(given.text("predict-gpus", "2,4,8"), ',')) {
    request.steps.push_back(
        {.cards = given.with("predict-gpus", count).integer("predict-gpus", 0, 1, kMostCards)});
  }
  return request;
}

}  // namespace

std::vector<Collective> collectives_of(const ProfileRecord& record) {
  std::map<int, std::pair<double, double>> periods;
  for (const Span& span : record.timeline) {
    if (!is_collective(record.ops[span.launch]) || record.ops[span.launch].inputs.empty()) continue;
    auto& [start, end] = periods.try_emplace(span.launch, span.start, span.end).first->second;
    start = std::min(start, span.start);
    end = std::max(end, span.end);
  }
  if (periods.empty()) return {};
  const Computing computing(record);
  std::vector<Collective> found;
  for (const auto& [op, period] : periods) {
    const auto [start, end] = period;
    found.push_back({op, record.ops[op].inputs[0].type().bytes(), start, end - start,
                     computing.before(end) - computing.before(start)});
  }
  return found;
}

OptionGroup prediction_options() {
  return {"Prediction for more cards, with --train",
          {{"link-speed", "X", "GB/s that a card can send, and receive at the same time"},
           {"link-latency", "X", "Microseconds for each hop of the ring (default: 2)"},
           {"predict-gpus", "N,...", "The numbers of cards (default: 2,4,8)"}}};
}

void check_prediction_options(const GivenValues& given) { read_request({.options = given}); }

std::optional<Prediction> predict_scaling(const ProfileRecord& record) {
  Arguments given;
  for (const auto& [name, value] : record.settings) given.options[name] = {value};
  std::optional<Prediction> prediction = read_request(given);
  if (!prediction) return std::nullopt;
  const std::vector<Collective> collectives = collectives_of(record);
  if (collectives.empty()) {
    fail("this profile has no collectives to predict from; take it with --train --link-speed X");
  }
  // The timeline is of one traced step, so its waits count as a share of the median step.
  double waiting = 0;
  for (const Collective& each : collectives) waiting += each.seconds - each.hidden_seconds;
  const double traced = std::ranges::max(record.timeline, {}, &Span::end).end;
  prediction->compute_seconds = record.step.median * (traced > 0 ? 1 - waiting / traced : 1);
  for (PredictedStep& step : prediction->steps) step = predict(record, *prediction, step.cards);
  return prediction;
}

void add_collectives(Json& json, const ProfileRecord& record) {
  const auto collective_json = [&](const Collective& collective) {
    const OpRecord& op = record.ops[collective.op];
    return Json::object({{"name", op.name()},
                         {"row", collective.op},
                         {"engine", op.info.engine},
                         {"bytes", collective.bytes},
                         {"start_ms", 1e3 * collective.start},
                         {"time_ms", 1e3 * collective.seconds},
                         {"hidden_ms", 1e3 * collective.hidden_seconds}});
  };
  const auto step_json = [&](const PredictedStep& step) {
    return Json::object({{"gpus", step.cards},
                         {"step_ms", 1e3 * step.step_seconds},
                         {"collective_ms", 1e3 * step.collective_seconds},
                         {"exposed_ms", 1e3 * step.exposed_seconds},
                         {"samples_per_second",
                          static_cast<double>(record.batch * step.cards) / step.step_seconds}});
  };
  if (const std::vector<Collective> collectives = collectives_of(record); !collectives.empty()) {
    json.add("collectives", Json::array(collectives, collective_json));
  }
  if (const std::optional<Prediction> prediction = predict_scaling(record)) {
    json.add("prediction",
             Json::object({{"measured", false},
                           {"link_bytes_per_second", prediction->link.bytes_per_second},
                           {"link_latency_ms", 1e3 * prediction->link.latency_seconds},
                           {"compute_ms", 1e3 * prediction->compute_seconds},
                           {"steps", Json::array(prediction->steps, step_json)}}));
  }
}

}  // namespace netlap
