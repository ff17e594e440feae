#include "ops/cuda/driver/cupti.h"

#include <cupti.h>
#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

#include "ops/cuda/driver/library.h"
#include "runtime/base/text.h"

namespace netlap::cuda {
namespace {

#define NETLAP_CUPTI(function, ...) check(NETLAP_IMPORT(cupti, function)(__VA_ARGS__), #function)

void check(CUptiResult result, std::string_view what) {
  if (result == CUPTI_SUCCESS) return;
  const char* reason = "unknown error";
  NETLAP_IMPORT(cupti, cuptiGetResultString)(result, &reason);
  fail_device("{}: {}", what, reason);
}

struct Record {
  size_t node;
  std::string name;
  uint64_t start;
  uint64_t end;
};

/// CUPTI delivers on a thread of its own, to callbacks without an argument of ours.
struct Inbox {
  std::mutex mutex;
  std::map<uint32_t, std::vector<Record>> by_launch;
};

Inbox& inbox() {
  static auto& instance = *new Inbox;
  return instance;
}

template <class T>
void keep(const T& activity, const char* name) {
  if (activity.graphNodeId == 0) return;
  // The upper half names the graph.
  inbox().by_launch[activity.correlationId].push_back(
      {activity.graphNodeId & 0xffffffffU, name, activity.start, activity.end});
}

void CUPTIAPI give_buffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *size = 4 << 20;
  *buffer = static_cast<uint8_t*>(std::calloc(*size, 1));
  *most_records = 0;
}

void CUPTIAPI take_buffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer,
                          size_t /*size*/, size_t filled) {
  const std::scoped_lock lock(inbox().mutex);
  CUpti_Activity* record = nullptr;
  while (NETLAP_IMPORT(cupti, cuptiActivityGetNextRecord)(buffer, filled, &record) ==
         CUPTI_SUCCESS) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel10*>(record);
      keep(kernel, kernel.name != nullptr ? kernel.name : "kernel");
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
      keep(*reinterpret_cast<const CUpti_ActivityMemcpy6*>(record), "memcpy");
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
      keep(*reinterpret_cast<const CUpti_ActivityMemset4*>(record), "memset");
    }
  }
  std::free(buffer);
}

/// "cutlass::Kernel<...>". The demangler gives up on names past 1,024 characters, as CUTLASS's are.
std::string outermost_names(const std::string& mangled) {
  std::vector<std::string_view> names;
  const char* end = mangled.data() + mangled.size();
  for (const char* at = mangled.data() + (mangled.starts_with("_ZN") ? 3 : 2);;) {
    int length = 0;
    at = std::from_chars(at, end, length).ptr;
    if (length <= 0 || length > end - at) break;
    names.emplace_back(std::exchange(at, at + length), length);
  }
  return names.empty() ? mangled : join(names, "::") + "<...>";
}

/// Tracing stops with this object. CUPTI itself stays attached: finalising it breaks later replays.
class Tracing {
 public:
  Tracing() {
    NETLAP_CUPTI(cuptiActivityRegisterCallbacks, give_buffer, take_buffer);
    for (const CUpti_ActivityKind kind : kKinds) NETLAP_CUPTI(cuptiActivityEnable, kind);
  }
  Tracing(const Tracing&) = delete;
  Tracing& operator=(const Tracing&) = delete;
  ~Tracing() {
    for (const CUpti_ActivityKind kind : kKinds) disable_(kind);
  }

 private:
  static constexpr std::array kKinds = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                        CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET};
  decltype(&cuptiActivityDisable) disable_ = NETLAP_IMPORT(cupti, cuptiActivityDisable);
};

}  // namespace

std::string demangled(const std::string& name) {
  if (!name.starts_with("_Z")) return name;
  char* text = abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr);
  std::string result = text != nullptr ? text : outermost_names(name);
  std::free(text);
  return result.starts_with("void ") ? result.substr(5) : result;
}

std::vector<std::vector<Activity>> trace_activities(int graph_launches,
                                                    const std::function<void()>& work) {
  {
    const Tracing tracing;
    work();
    NETLAP_CUPTI(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  }
  const std::scoped_lock lock(inbox().mutex);
  std::vector<std::vector<Activity>> launches;
  for (auto& [id, records] : std::exchange(inbox().by_launch, {})) {
    std::ranges::sort(records, {}, &Record::node);
    const uint64_t zero = std::ranges::min(records, {}, &Record::start).start;
    if (zero == 0) fail_device("CUPTI gave records without times");
    launches.emplace_back();
    for (const Record& record : records) {
      launches.back().push_back({demangled(record.name),
                                 static_cast<double>(record.start - zero) * 1e-9,
                                 static_cast<double>(record.end - zero) * 1e-9});
    }
  }
  if (std::ssize(launches) != graph_launches) {
    fail_device("CUPTI reported {} of {} steps", launches.size(), graph_launches);
  }
  return launches;
}

}  // namespace netlap::cuda
