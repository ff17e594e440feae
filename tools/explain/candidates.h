#pragma once

#include <map>
#include <string>
#include <vector>

#include "tools/profile/record.h"
#include "tools/report/report.h"

namespace netlap {

/// A launch whose candidates are to be listed.
struct CandidateList {
  OpRecord op;
  std::map<std::string, std::string> kernels;  ///< by candidate, of those that were traced
};

/// Timed candidates by their time, then untimed ones, then rejected ones.
std::vector<Measurement> fastest_first(const Choice& choice);

/// Each launch's rewrites and engines, and how to pin one.
void add_candidates(Report& report, const std::vector<CandidateList>& listings);

/// One row per launch: the engine chosen, the number of candidates, and the gain from tuning.
Sheet overview_of(const std::vector<CandidateList>& listings);

}  // namespace netlap
