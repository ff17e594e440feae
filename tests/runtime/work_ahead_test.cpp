#include "runtime/base/work_ahead.h"

#include <gtest/gtest.h>

#include <atomic>

#include "runtime/base/error.h"

namespace netlap {
namespace {

TEST(WorkAhead, RunsEachKeyOnceAndGivesItsResultOrItsError) {
  std::atomic<int> runs = 0;
  std::vector<WorkAhead::Job> jobs = {{"bad", []() -> std::string { throw Error("no"); }}};
  for (int i = 0; i < 200; ++i) {
    const std::string key = std::to_string(i % 100);
    jobs.push_back({key, [&runs, key] { return ++runs, key + "!"; }});
  }
  WorkAhead ahead(std::move(jobs));
  for (int i = 99; i >= 0; --i) EXPECT_EQ(ahead.result(std::to_string(i)), std::to_string(i) + "!");
  EXPECT_EQ(runs, 100);
  EXPECT_THROW(ahead.result("bad"), Error);
  EXPECT_EQ(ahead.result("other"), std::nullopt);
}

}  // namespace
}  // namespace netlap
