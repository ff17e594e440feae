#pragma once

#include <string>
#include <vector>

#include "tools/profile/record.h"

namespace netlap {

/// The launches that do one layer's work in one profile. Points into that profile.
struct LayerWork {
  std::vector<const OpRecord*> ops;

  double seconds() const;
  /// The slowest product, or else the slowest op; null if there are no ops.
  const OpRecord* main() const;
  /// The main op's engine, after the rewrite that it is part of if there is one.
  std::string engine() const;
  /// The kernels of the main op.
  std::string kernels() const;
};

struct LayerChange {
  /// Per-op times vary by less than this factor from run to run.
  static constexpr double kNoise = 1.1;

  std::string layer;
  Phase phase = Phase::Forward;
  LayerWork before;
  LayerWork after;
  std::string symptom;  ///< why it is slow in `after`; empty if no reason is evident
  std::string why;      ///< why it gained, lost or stayed the same

  double saved_seconds() const { return before.seconds() - after.seconds(); }

  bool gained() const { return before.seconds() > kNoise * after.seconds(); }
  bool lost() const { return after.seconds() > kNoise * before.seconds(); }
  /// "layer1.0.conv2", "fc (backward)".
  std::string label() const;
};

/// Pairs the ops of two profiles by the layers they belong to, in order of first appearance. Every
/// op is in exactly one row, and layers that either profile fuses share a row.
std::vector<LayerChange> match_layers(const ProfileRecord& before, const ProfileRecord& after);

/// "eng41" or, for part of a rewrite, "pad-channels: eng41".
std::string engine_label(const std::string& engine, const Choice& region);

/// What, apart from the options, makes two profiles hard to compare: one clause each.
std::vector<std::string> mismatches(const ProfileRecord& before, const ProfileRecord& after);

}  // namespace netlap
