#pragma once

#include <optional>
#include <vector>

#include "tools/options/option.h"
#include "tools/profile/record.h"

namespace netlap {

/// One collective in a step's timeline. Times are seconds.
struct Collective {
  int op = 0;
  int64_t bytes = 0;
  double start = 0;
  double seconds = 0;
  double hidden_seconds = 0;  ///< during which other ops ran
};

/// In the order in which they ran.
std::vector<Collective> collectives_of(const ProfileRecord& record);

/// What a prediction assumes of the connection between two neighbours in a ring.
struct Link {
  double bytes_per_second = 0;  ///< in each direction
  double latency_seconds = 0;   ///< for each hop
};

/// The step on a number of cards, each with the record's batch. Nothing of it is measured.
struct PredictedStep {
  int64_t cards = 0;
  double step_seconds = 0;
  double collective_seconds = 0;
  double exposed_seconds = 0;  ///< of those, the part that no other op hides
};

struct Prediction {
  Link link;
  double compute_seconds = 0;  ///< the measured step, without its waits for collectives
  std::vector<PredictedStep> steps;
};

/// --link-speed, --link-latency and --predict-gpus. A record keeps them among its settings.
OptionGroup prediction_options();

/// Replays the record's timeline with the times of a ring all-reduce. Nothing unless its settings
/// give a link. Throws an InputError if they make no sense, or if its step has no collectives.
std::optional<Prediction> predict_scaling(const ProfileRecord& record);
/// Throws what `predict_scaling` would for these values.
void check_prediction_options(const GivenValues& given);

/// Adds "collectives" and "prediction" to the record's JSON, where it has them.
void add_collectives(Json& json, const ProfileRecord& record);

}  // namespace netlap
