#include "ops/cuda/diagnose.h"

#include <array>

#include "ops/cuda/driver/context.h"
#include "ops/cuda/libraries/cudnn.h"
#include "runtime/base/text.h"

namespace netlap::cuda {
namespace {

/// NVML's header is in none of NVIDIA's wheels. Its functions return 0 for success.
template <class... Args>
int nvml(const char* name, Args... args) {
  return reinterpret_cast<int (*)(Args...)>(Library::nvml().symbol(name))(args...);
}

Fact other_processes(void* card) {
  constexpr int kTooSmall = 7;
  unsigned count = 0;
  const int status =
      nvml("nvmlDeviceGetComputeRunningProcesses_v3", card, &count, static_cast<void*>(nullptr));
  if (status != 0 && status != kTooSmall) return {"other processes", "unknown"};
  if (count <= 1) return {"other processes", "none"};
  return {"other processes", std::to_string(count - 1), "they share the card's time and memory",
          "stop them (nvidia-smi lists them), or pick another card with --device cuda:N"};
}

Fact throttling(void* card) {
  constexpr std::array<std::pair<unsigned, std::string_view>, 6> kReasons = {{
      {0x02, "application clocks"},
      {0x04, "power cap"},
      {0x08, "hardware slowdown"},
      {0x20, "heat"},
      {0x40, "heat, by the hardware"},
      {0x80, "power brake"},
  }};
  unsigned long long bits = 0;
  if (nvml("nvmlDeviceGetCurrentClocksThrottleReasons", card, &bits) != 0)
    return {"throttling", "unknown"};
  std::vector<std::string_view> reasons;
  for (const auto& [bit, reason] : kReasons) {
    if ((bits & bit) != 0) reasons.push_back(reason);
  }
  if (reasons.empty()) return {"throttling", "none"};
  return {"throttling", join(reasons, ", "), "the card runs below its full clock",
          "check its cooling and power limit (nvidia-smi -q -d PERFORMANCE)"};
}

void ask_nvml(Context& context, std::vector<Fact>& facts) {
  std::array<char, 96> text{};
  NETLAP_CU(cuDeviceGetPCIBusId, text.data(), text.size(), context.device());
  void* card = nullptr;
  if (nvml("nvmlInit_v2") != 0 ||
      nvml("nvmlDeviceGetHandleByPciBusId_v2", text.data(), &card) != 0) {
    fail_device("NVML does not know the card");
  }
  if (nvml("nvmlSystemGetDriverVersion", text.data(), unsigned{text.size()}) == 0) {
    facts.push_back({"driver", text.data()});
  }
  facts.push_back(other_processes(card));
  facts.push_back(throttling(card));
}

}  // namespace

std::vector<Fact> diagnose(Context& context) {
  const DeviceInfo& info = context.info();
  std::vector<Fact> facts = {
      {"card", fmt::format("{}, compute capability {}.{}, {} multiprocessors, {}", info.name,
                           info.compute_capability / 10, info.compute_capability % 10,
                           info.multiprocessors, format_bytes(info.memory_bytes))},
      {"libraries", info.libraries},
      {"libcuda", Library::driver().path()},
      {"cuDNN", Library::cudnn().path()},
      {"cuBLASLt", Library::cublas_lt().path()},
      {"NVRTC", Library::nvrtc().path()}};
  if (NETLAP_IMPORT(cudnn, cudnnGetVersion)() < CUDNN_VERSION) {
    facts[3].problem = fmt::format("it is older than the {}.{} that netlap was built against",
                                   CUDNN_MAJOR, CUDNN_MINOR);
    facts[3].remedy = "put a newer cuDNN's folder first on LD_LIBRARY_PATH";
  }
  try {
    facts.push_back({"CUPTI", Library::cupti().path()});
  } catch (const DeviceError& error) {
    facts.push_back({"CUPTI", error.what(), "per-op times are coarser, and have no kernel names",
                     "install the toolkit's CUPTI or the nvidia-cuda-cupti wheel"});
  }
  try {
    facts.push_back({"nvJPEG", Library::nvjpeg().path()});
  } catch (const DeviceError& error) {
    facts.push_back({"nvJPEG", error.what(), "only the CPU decodes JPEG files for training",
                     "install the toolkit's nvJPEG or the nvidia-nvjpeg wheel"});
  }
  try {
    ask_nvml(context, facts);
  } catch (const DeviceError& error) {
    facts.push_back({"other processes and throttling", fmt::format("unknown: {}", error.what())});
  }
  return facts;
}

}  // namespace netlap::cuda
