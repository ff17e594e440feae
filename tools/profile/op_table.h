#pragma once

#include <string>
#include <vector>

#include "tools/profile/record.h"
#include "tools/report/table.h"

namespace netlap {

/// Some of the record's ops for the terminal: for each a row of numbers, and under it its shapes,
/// its engine and kernel, and its note.
std::string op_table(const ProfileRecord& record, const std::vector<const OpRecord*>& ops);

// The cells that it shares with tables of totals. Each is empty where it has nothing to say.

/// The amount a second.
std::string rate_cell(double amount, double seconds);
std::string percent(double part, double whole);
std::string phase_cell(const ProfileRecord& record, Phase phase);
/// TFLOP/s on a GPU, and GFLOP/s on a CPU.
Column flop_column(const ProfileRecord& record);
std::string flop_cell(const ProfileRecord& record, double flops, double seconds);

}  // namespace netlap
