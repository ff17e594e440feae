// libFuzzer's entry points. $NETLAP_FUZZ_TARGET names the target.
#include <sys/time.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "runtime/base/error.h"
#include "runtime/base/thread_pool.h"
#include "tests/fuzz/mutate_model.h"
#include "tests/fuzz/targets.h"

namespace {

using namespace netlap;

void (*target)(std::string_view) = nullptr;

/// libFuzzer's own timeout goes by the wall clock, and so takes a busy machine for a hang.
void allow_cpu_seconds(int seconds) {
  const itimerval timer{.it_value = {.tv_sec = seconds}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" {

int LLVMFuzzerInitialize(int* /*count*/, char*** /*words*/) {
  const std::map<std::string_view, decltype(target)> targets = {
      {"onnx", fuzz::onnx_model},   {"numpy", fuzz::numpy},    {"json", fuzz::json},
      {"image", fuzz::image},       {"idx", fuzz::idx},        {"labels", fuzz::labels},
      {"manifest", fuzz::manifest}, {"options", fuzz::options}};
  const char* name = std::getenv("NETLAP_FUZZ_TARGET");
  if (name == nullptr || !targets.contains(name)) {
    std::fputs("NETLAP_FUZZ_TARGET must name a target; see tests/fuzz/run.sh\n", stderr);
    std::exit(2);
  }
  target = targets.at(name);
  set_thread_count(1);
  std::signal(SIGPROF, [](int) { std::abort(); });
  return 0;
}

int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  allow_cpu_seconds(10);
  try {
    target({bytes, size});
  } catch (const InputError&) {   // NOLINT(bugprone-empty-catch): a refusal is a right answer
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
  }
  allow_cpu_seconds(0);
  return 0;
}

size_t LLVMFuzzerMutate(char* bytes, size_t size, size_t most);

size_t LLVMFuzzerCustomMutator(char* bytes, size_t size, size_t most, unsigned seed) {
  if (target == fuzz::onnx_model && seed % 8 != 0) {
    const std::string model = fuzz::mutate_model({bytes, size}, seed);
    if (!model.empty() && model.size() <= most) return model.copy(bytes, most);
  }
  return LLVMFuzzerMutate(bytes, size, most);
}

size_t LLVMFuzzerCustomCrossOver(const char* first, size_t first_size, const char* second,
                                 size_t second_size, char* bytes, size_t most, unsigned seed) {
  if (target != fuzz::onnx_model) return 0;
  const std::string model = fuzz::chain_models({first, first_size}, {second, second_size}, seed);
  return model.size() <= most ? model.copy(bytes, most) : 0;
}
}
// NOLINTEND(readability-identifier-naming)
