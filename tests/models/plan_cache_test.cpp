#include "models/plan_cache.h"

#include <gtest/gtest.h>

#include "runtime/execute/host_device.h"

namespace netlap {
namespace {

struct Plan {
  int id = 0;
  std::shared_ptr<Executable> executable;
};

class PlanCacheTest : public testing::Test {
 protected:
  const Plan& add(int id, int64_t arena_bytes) {
    return cache_.add({id}, {.arena_bytes = arena_bytes}, residents_);
  }
  bool has(int id) {
    return cache_.find([&](const Plan& plan) { return plan.id == id; }) != nullptr;
  }

 private:
  HostDevice device_;
  Residents residents_{device_};
  PlanCache<Plan> cache_{2, 1024};
};

TEST_F(PlanCacheTest, EvictsTheLeastRecentlyUsed) {
  add(1, 256);
  add(2, 256);
  EXPECT_TRUE(has(1));
  add(3, 256);
  EXPECT_FALSE(has(2));
  EXPECT_TRUE(has(1));
  EXPECT_TRUE(has(3));
}

TEST_F(PlanCacheTest, SharesTheArenaAndFreesALargeOneThatIsOutgrown) {
  add(1, 1024);
  const Memory large = add(2, 2048).executable->arena().memory;
  EXPECT_TRUE(has(1)) << "its arena is small";
  EXPECT_EQ(add(3, 512).executable->arena().memory, large);
  add(4, 4096);
  EXPECT_FALSE(has(3));
  EXPECT_EQ(large.use_count(), 1);
}

}  // namespace
}  // namespace netlap
