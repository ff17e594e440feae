#pragma once

#include <map>
#include <string>
#include <vector>

#include "tools/profile/record.h"
#include "tools/report/report.h"

namespace netlap {

/// A launch whose candidates are to be listed.
struct Listing {
  OpRecord op;
  std::map<std::string, std::string> kernels;  ///< by candidate, of those that were traced
};

/// Timed ones by their time, then those not timed, then those that were dropped.
std::vector<Measurement> fastest_first(const Choice& choice);

/// Each launch's rewrites and engines, and how to pin one.
void add_candidates(Report& report, const std::vector<Listing>& listings);

/// A row a launch: what was chosen, among how many, and what that gained.
Sheet overview_of(const std::vector<Listing>& listings);

}  // namespace netlap
