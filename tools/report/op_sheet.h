#pragma once

#include <string>
#include <vector>

#include "tools/profile/record.h"
#include "tools/report/sheet.h"

namespace netlap {

/// A selection of a profile's ops. They point into it.
using Ops = std::vector<const OpRecord*>;

Ops in_program_order(const ProfileRecord& record);
Ops slowest_first(const ProfileRecord& record);

/// A row for each op. The terminal has no room for its shapes, engine, kernels and note as
/// columns, and shows them under the row. On a page the row links to the tree of modules for them.
Sheet op_sheet(const ProfileRecord& record, const Ops& ops);

/// What `profile --csv` writes. Scripts read it, so its columns and units do not depend on the
/// device or the kind of step, and must not change.
Sheet op_csv_sheet(const ProfileRecord& record);

// Cells that tables of totals use too. Each is empty where it has no value.

/// `amount` per second.
Cell rate_cell(double amount, double seconds);
Cell share_cell(double part, double whole);
Cell phase_cell(const ProfileRecord& record, Phase phase);
/// TFLOP/s on a GPU, and GFLOP/s on a CPU.
Column flop_rate_column(const ProfileRecord& record);
Cell flop_rate_cell(const ProfileRecord& record, double flops, double seconds);

}  // namespace netlap
