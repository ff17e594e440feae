#pragma once

#include <functional>
#include <memory>

#include "ops/launch/backend.h"
#include "runtime/distributed/process_group.h"
#include "tools/cli/command.h"

namespace netlap {

/// This process's part in a run.
struct Rank {
  /// A single process opens it only now, so that bad input is reported first.
  std::function<std::shared_ptr<Backend>()> backend;
  std::shared_ptr<ProcessGroup> group;
};

/// Of a process that runs alone.
Rank only_rank(const std::string& device);

OptionGroup rank_options();
GroupOptions read_group_options(const Arguments& arguments);

/// Runs `body` on each rank: on those that --gpus asks for, on those that a launcher has started,
/// or else in this process alone. On all but rank 0 it prints nothing, and its arguments name no
/// file to write. Whatever it throws on any rank, rank 0 throws, and the others exit with 0.
Status run_on_ranks(const Command& command, const Arguments& arguments,
                    const std::function<Status(const Arguments&, const Rank&)>& body);

}  // namespace netlap
