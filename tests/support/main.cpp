#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

// Tests never read or write the user's cache.
int main(int argc, char** argv) {
  const std::filesystem::path cache =
      std::filesystem::temp_directory_path() / ("netlap-tests-" + std::to_string(getpid()));
  setenv("NETLAP_CACHE_DIR", cache.c_str(), 1);
  testing::InitGoogleMock(&argc, argv);
  const int status = RUN_ALL_TESTS();
  std::filesystem::remove_all(cache);
  return status;
}
