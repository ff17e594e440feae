#include "tests/support/discrete_memory.h"

#include <gtest/gtest.h>

#include "tests/support/emulated_gpu.h"

namespace netlap {
namespace {

TEST(DiscreteMemory, ShowsAMissingWaitAndAnAccessByTheHost) {
  const std::shared_ptr<Backend> backend = test::with_discrete_memory(test::emulated_gpu());
  Device& device = backend->device();
  const Memory memory = device.allocate(1);
  uint8_t found = 0;
  device.fill(memory.get(), 7, 1);
  device.copy(&found, memory.get(), 1);
  EXPECT_EQ(found, 0);
  device.synchronize();
  EXPECT_EQ(found, 7);
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(*memory = std::byte{1}, "");
}

}  // namespace
}  // namespace netlap
