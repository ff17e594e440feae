#include "tools/explain/environment.h"

#include <cstdlib>
#include <filesystem>

#include "runtime/base/disk_cache.h"
#include "runtime/base/file.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

struct Variable {
  const char* name;
  const char* harmless;  ///< the value that changes nothing, if there is one
  const char* harm;      ///< null if it is only worth knowing about
};

constexpr Variable kVariables[] = {
    {"CUDA_LAUNCH_BLOCKING", "0", "makes every launch wait for the one before"},
    {"NVIDIA_TF32_OVERRIDE", nullptr, "overrides the choice between FP32 and TF32"},
    {"CUDA_FORCE_PTX_JIT", "0", "makes the driver ignore the libraries' tuned binaries"},
    {"CUDA_CACHE_DISABLE", "0", "makes the driver compile the same kernels on every run"},
    {"CUDA_MODULE_LOADING", "LAZY", "loads every kernel of every library at the start"},
    {"CUDA_DEVICE_MAX_CONNECTIONS", "8", "changes how many branches can run side by side"},
    {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "100", "leaves this process only part of the card"},
    {"CUDA_INJECTION64_PATH", nullptr,
     "attaches another profiler, which keeps netlap from using CUPTI"},
    {"CUDNN_LOGLEVEL_DBG", "0", "makes cuDNN log its calls, which slows tuning"},
    {"CUDNN_ERRATA_JSON_FILE", nullptr, "may hide some of cuDNN's engines"},
    {"CUBLASLT_LOG_LEVEL", "0", "makes cuBLASLt log its calls, which slows tuning"},
    {"CUDA_VISIBLE_DEVICES", nullptr, nullptr},
    {"CUDA_DEVICE_ORDER", nullptr, nullptr},
    {"CUBLAS_WORKSPACE_CONFIG", nullptr, nullptr},
    {"LD_PRELOAD", nullptr, nullptr},
    {"LD_LIBRARY_PATH", nullptr, nullptr},
};

Fact examine_cache() {
  const std::string remedy = "Point NETLAP_CACHE_DIR at a folder that can be written.";
  const std::filesystem::path root = DiskCache::root();
  if (root.empty()) return {"cache", "off", "Every run tunes and compiles anew.", remedy};
  std::error_code ignored;  // `check_writable` gives the reason
  std::filesystem::create_directories(root, ignored);
  try {
    check_writable(root / "probe");
  } catch (const Error& error) {
    return {"cache", root, fmt::format("Tuning results are not kept: {}.", error.what()), remedy};
  }
  return {"cache", root};
}

}  // namespace

std::vector<Fact> examine_environment() {
  std::vector<Fact> facts = {examine_cache()};
  for (const auto& [name, harmless, harm] : kVariables) {
    const char* value = std::getenv(name);
    if (!value) continue;
    facts.push_back({name, *value ? value : "(empty)"});
    if (!harm || !*value || (harmless && std::string_view(value) == harmless)) continue;
    facts.back().problem = fmt::format("{}={} {}.", name, value, harm);
    facts.back().remedy = fmt::format("unset {}", name);
  }
  return facts;
}

}  // namespace netlap
