#include <gmock/gmock.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <map>

#include "runtime/base/error.h"
#include "runtime/distributed/rank_place.h"
#include "tools/cli/fork_ranks.h"

namespace netlap {
namespace {

using testing::ExitedWithCode;

RankPlace place_with(const std::map<std::string, std::string>& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  const RankPlace place = RankPlace::from_environment();
  for (const auto& [name, value] : variables) unsetenv(name.c_str());
  return place;
}

TEST(RankPlace, IsThatOfTheInnermostLauncher) {
  std::map<std::string, std::string> variables = {{"SLURM_PROCID", "5"},
                                                  {"SLURM_LOCALID", "1"},
                                                  {"SLURM_STEP_NUM_TASKS", "12"},
                                                  {"SLURM_STEP_TASKS_PER_NODE", "4(x3)"},
                                                  {"SLURM_STEP_NODELIST", "r[1-2]gpu[03,08],x"},
                                                  {"SLURM_JOB_ID", "10"},
                                                  {"SLURM_STEP_ID", "2"}};
  EXPECT_THAT(place_with(variables), testing::FieldsAre(5, 12, 1, 4, "srun", "r1gpu03:20162"));
  variables.insert({{"RANK", "9"},
                    {"WORLD_SIZE", "16"},
                    {"LOCAL_RANK", "1"},
                    {"LOCAL_WORLD_SIZE", "8"},
                    {"MASTER_ADDR", "head"},
                    {"MASTER_PORT", "4000"}});
  EXPECT_THAT(place_with(variables), testing::FieldsAre(9, 16, 1, 8, "torchrun", "head:4001"));
}

/// Ends the process as the program would, after three ranks have run `work`.
[[noreturn]] void run_three(const std::function<int(int)>& work) {
  alarm(20);  // is passed on to the ranks, and so ends any that are left waiting
  try {
    const std::variant<int, Status> forked = fork_ranks(3);
    const int* rank = std::get_if<int>(&forked);
    _exit(rank != nullptr ? work(*rank) : static_cast<int>(std::get<Status>(forked)));
  } catch (const DeviceError& error) {
    std::cerr << error.what();
    _exit(3);
  }
}

TEST(ForkedRanksDeathTest, EndTogether) {
  EXPECT_EXIT(run_three([](int) { return 0; }), ExitedWithCode(0), "");
  EXPECT_EXIT(run_three([](int rank) { return rank == 0 ? 2 : pause(); }), ExitedWithCode(2), "");
  EXPECT_EXIT(run_three([](int rank) { return rank == 1 ? raise(SIGKILL) : pause(); }),
              ExitedWithCode(3), "rank 1 died of signal 9");
}

TEST(ForkedRanksDeathTest, GetTheSignalsOfTheirParent) {
  const auto signal_parent = [](int rank) {
    if (rank == 2) kill(getppid(), SIGUSR1);
    return pause();
  };
  EXPECT_EXIT(run_three(signal_parent), ExitedWithCode(128 + SIGUSR1), "");
}

}  // namespace
}  // namespace netlap
