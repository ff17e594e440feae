#include "tools/cli/ranks.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <thread>

#include "ops/launch/collectives.h"
#include "ops/launch/open_backend.h"
#include "runtime/base/notice.h"
#include "runtime/base/thread_pool.h"
#include "tools/cli/fork_ranks.h"
#include "tools/cli/help.h"
#include "tools/cli/interruptions.h"
#include "tools/cli/shared_options.h"
#include "tools/cli/terminal.h"

namespace netlap {
namespace {

constexpr int64_t kMostGpus = 64;

/// NCCL refuses two ranks on one card, unless they pass as two machines that talk through sockets.
void pose_as_machine(int rank) {
  setenv("NCCL_HOSTID", fmt::format("netlap-rank-{}", rank).c_str(), 1);
  for (const auto& [name, value] : {std::pair{"NCCL_SOCKET_IFNAME", "lo"},
                                    {"NCCL_NET", "Socket"},
                                    {"NCCL_IB_DISABLE", "1"},
                                    {"NCCL_P2P_DISABLE", "1"},
                                    {"NCCL_SHM_DISABLE", "1"},
                                    {"NCCL_NVLS_ENABLE", "0"},
                                    {"NCCL_MAX_NCHANNELS", "1"},
                                    {"NCCL_NET_GDR_LEVEL", "0"}}) {
    setenv(name, value, 0);
  }
}

std::string device_for(const RankPlace& place, std::string device) {
  if (device != "auto" && device != "cuda") return device;
  try {
    // A scheduler may show each rank only its own card.
    return gpu_count() == 1 ? device : fmt::format("cuda:{}", place.local_rank);
  } catch (const DeviceError&) {
    return device;  // Opening it will say why there is none.
  }
}

/// Divides the machine's cores among its ranks, unless the launcher has done so.
void share_cores(const RankPlace& place) {
  const auto cores = static_cast<int>(std::thread::hardware_concurrency());
  const int usable = thread_count();
  const int share = place.launcher.empty() ? usable / place.local_size : cores / place.local_size;
  set_thread_count(std::clamp(share, 1, usable));
}

void fall_silent() {
  set_listener({});
  reserve_stdout(true);
  unsetenv("NETLAP_LOCK");  // Rank 0 holds it for all.
}

Arguments without_outputs(const Command& command, Arguments arguments) {
  for (const Option& option : options_of(command)) {
    if (option.kind == Option::Kind::Output) arguments.options.erase(option.name);
  }
  return arguments;
}

/// One line for each option that all ranks must agree on.
std::string shared_settings(const Command& command, const Arguments& arguments) {
  const std::set<std::string> own = {"device", "threads", "workers", "rank-timeout"};
  std::string lines;
  for (const Option& option : options_of(command)) {
    const bool is_path = option.value == "FILE" || option.value == "PATH" || option.value == "DIR";
    if (own.contains(option.name) || option.kind == Option::Kind::Output) continue;
    if (!arguments.has(option.name)) {
      lines += fmt::format("no --{}\n", option.name);
    } else if (is_path || option.is_flag()) {
      lines += fmt::format("--{}\n", option.name);
    } else {
      lines += fmt::format("--{} {}\n", option.name, join(arguments.texts(option.name), " "));
    }
  }
  return lines;
}

Rank join_ranks(const Arguments& arguments, const RankPlace& place) {
  const GroupOptions options = read_group_options(arguments);
  if (!arguments.has("threads")) share_cores(place);
  try {
    const std::shared_ptr<Backend> backend =
        open_backend(device_for(place, read_device(arguments)));
    const auto connect = [&] { return open_communicator(*backend, place); };
    return {[backend] { return backend; },
            std::make_shared<ProcessGroup>(place, backend->device(), connect, options)};
  } catch (const DeviceError& error) {
    fail_device("rank {}: {}", place.rank, error.what());
  }
}

Status run_as(const RankPlace& place, const Command& command, const Arguments& arguments,
              const std::function<Status(const Arguments&, const Rank&)>& body) {
  if (place.rank > 0) fall_silent();
  const Rank rank = join_ranks(arguments, place);
  ProcessGroup& group = *rank.group;
  Status status = Status::Done;
  std::exception_ptr error;
  try {
    group.expect_same(shared_settings(command, arguments));
    notice(fmt::format("{} ranks, connected by {}", place.size,
                       rank.backend()->target().is_gpu ? "NCCL" : "Open MPI"));
    status = body(group.leads() ? arguments : without_outputs(command, arguments), rank);
    // The signal that stopped the run may have reached another rank only.
    const double signal = std::ranges::max(group.gather(received_signal()));
    if (static_cast<int>(status) == 128) status = static_cast<Status>(128 + signal);
  } catch (...) {
    error = std::current_exception();
  }
  if (error) error = group.agree_on(error);
  group.leave();
  // A launcher would kill rank 0 before it had reported, if another rank ended with an error.
  if (!group.leads()) return Status::Done;
  if (error) std::rethrow_exception(error);
  return status;
}

/// In a forked rank, since a process that has used CUDA cannot fork.
void expect_gpus(int wanted) {
  const int found = gpu_count();
  if (found >= wanted) return;
  fail_device(
      "--gpus is {}, but this machine has {}; for a test, --device cuda:0 lets the ranks share a "
      "card",
      wanted, found);
}

Status run_on_gpus(int count, const Command& command, const Arguments& arguments,
                   const std::function<Status(const Arguments&, const Rank&)>& body) {
  const std::string device = read_device(arguments);
  if (device == "cpu") fail("--gpus is for GPUs; for ranks on CPUs, use mpirun -n {}", count);
  const std::string address = fmt::format("127.0.0.1:{}", free_port());
  const std::variant<int, Status> forked = fork_ranks(count);
  if (const auto* status = std::get_if<Status>(&forked)) return *status;
  const int rank = std::get<int>(forked);
  const bool shares_card = device.starts_with("cuda:");
  if (shares_card) pose_as_machine(rank);
  try {
    expect_gpus(shares_card ? 1 : count);
  } catch (const DeviceError&) {
    if (rank > 0) return Status::Done;
    throw;
  }
  if (shares_card && rank == 0) notice("the ranks share one card, which is slower than one rank");
  return run_as({rank, count, rank, count, "", address}, command,
                device == "auto" ? arguments.with("device", "cuda") : arguments, body);
}

}  // namespace

Rank only_rank(const std::string& device) {
  return {[device] { return open_backend(device); }, std::make_shared<ProcessGroup>()};
}

OptionGroup rank_options() {
  return {"Data parallelism",
          {{"gpus", "N", "Run a rank on each of N GPUs of this machine; --batch is for each rank"},
           {"bucket-mib", "X", "The most gradients that one collective sums (default: 25)"},
           {"rank-timeout", "SECONDS", "End all ranks if one keeps them waiting (default: 300)"}}};
}

GroupOptions read_group_options(const Arguments& arguments) {
  constexpr double kMib = 1 << 20;
  GroupOptions options;
  options.timeout_seconds = arguments.number("rank-timeout", options.timeout_seconds, 1);
  const double mib = arguments.number("bucket-mib", options.bucket_bytes / kMib);
  options.bucket_bytes = static_cast<int64_t>(std::min(mib, kMib) * kMib);
  options.give_up = [](const std::string& message) {
    if (!message.empty()) print_error(message);
    _exit(static_cast<int>(Status::DeviceFailed));
  };
  return options;
}

Status run_on_ranks(const Command& command, const Arguments& arguments,
                    const std::function<Status(const Arguments&, const Rank&)>& body) {
  read_group_options(arguments);  // so that a bad value is reported once
  const auto gpus = static_cast<int>(arguments.integer("gpus", 0, 1, kMostGpus));
  const RankPlace place = gpus == 1 ? RankPlace() : RankPlace::from_environment();
  if (place.size > 1) {
    if (gpus > 0 && gpus != place.size && gpus != place.local_size) {
      fail("--gpus is {}, but {} has started {} ranks already", gpus, place.launcher, place.size);
    }
    return run_as(place, command, arguments, body);
  }
  if (gpus > 1) return run_on_gpus(gpus, command, arguments, body);
  const std::string device = read_device(arguments);
  return body(arguments, only_rank(gpus == 1 && device == "auto" ? "cuda" : device));
}

}  // namespace netlap
