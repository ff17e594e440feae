#include "runtime/distributed/rank_place.h"

#include <array>
#include <charconv>
#include <cstdlib>

#include "runtime/base/text.h"

namespace netlap {
namespace {

struct Launcher {
  const char* name;
  const char* sign;  ///< a variable that only this launcher sets
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
};

/// The innermost comes first, since Slurm may have started any of the others. A batch script has
/// SLURM_NTASKS too, although it is one process, so only the variables of a step count.
constexpr auto kLaunchers = std::to_array<Launcher>(
    {{"torchrun", "WORLD_SIZE", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
     {"mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
      "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
     {"MPICH", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
     {"srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID",
      "SLURM_STEP_TASKS_PER_NODE"}});

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// The number that a variable begins with, as Slurm's "4(x2)" does.
int number(const char* name, int fallback) {
  const std::string text = variable(name);
  if (text.empty()) return fallback;
  int value = -1;
  std::from_chars(text.data(), text.data() + text.size(), value);
  if (value < 0) fail("${} is \"{}\", but should be a whole number", name, text);
  return value;
}

/// "gpu03" for Slurm's "gpu[03-05,08],login".
std::string first_host(std::string_view list) {
  std::string host;
  bool in_brackets = false;
  bool past_first = false;
  for (const char c : list) {
    if (c == '[' || c == ']') {
      in_brackets = c == '[';
      past_first = false;
    } else if (in_brackets && (c == ',' || c == '-')) {
      past_first = true;
    } else if (c == ',') {
      break;
    } else if (!past_first) {
      host += c;
    }
  }
  return host;
}

std::string address_of_rank_zero(const RankPlace& place) {
  if (std::string given = variable("NCCL_COMM_ID"); !given.empty()) return given;
  // torchrun's own store listens on MASTER_PORT.
  if (const std::string host = variable("MASTER_ADDR"); !host.empty()) {
    const int64_t port = int64_t{1} + number("MASTER_PORT", 29500);
    return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                               : fmt::format("[{}]:{}", host, port);
  }
  if (place.launcher != "srun") return "";
  // Jobs and steps that share a node get different ports, below those that Linux hands out.
  const int64_t step = int64_t{16} * number("SLURM_JOB_ID", 0) + number("SLURM_STEP_ID", 0);
  return fmt::format("{}:{}", first_host(variable("SLURM_STEP_NODELIST")), 20000 + step % 9000);
}

}  // namespace

RankPlace RankPlace::from_environment() {
  for (const Launcher& launcher : kLaunchers) {
    if (variable(launcher.sign).empty() || variable(launcher.rank).empty()) continue;
    RankPlace place{number(launcher.rank, 0), number(launcher.size, 1),
                    number(launcher.local_rank, 0), number(launcher.local_size, 1), launcher.name};
    if (place.rank >= place.size) {
      fail("${} is {}, but ${} is {}", launcher.rank, place.rank, launcher.size, place.size);
    }
    if (place.size > 1) place.address = address_of_rank_zero(place);
    return place;
  }
  return {};
}

}  // namespace netlap
