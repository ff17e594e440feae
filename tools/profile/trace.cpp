#include "tools/profile/trace.h"

#include <algorithm>

#include "runtime/base/text.h"
#include "tools/profile/short_shapes.h"

namespace netlap {
namespace {

Json name_event(const char* what, size_t track, const std::string& name) {
  return Json::object({{"ph", "M"},
                       {"name", what},
                       {"pid", 1},
                       {"tid", track},
                       {"args", Json::object({{"name", name}})}});
}

Json span_event(const Span& span, const OpRecord& op, size_t track) {
  return Json::object({{"ph", "X"},
                       {"name", op.layer()},
                       {"cat", fmt::format("{},{}", op.info.op, name_of(op.phase()))},
                       {"pid", 1},
                       {"tid", track},
                       {"ts", span.start * 1e6},
                       {"dur", (span.end - span.start) * 1e6},
                       {"args", Json::object({{"op", op.info.op},
                                              {"phase", name_of(op.phase())},
                                              {"nodes", op.nodes()},
                                              {"shapes", short_shapes(op)},
                                              {"engine", op.info.engine},
                                              {"kernel", span.kernel},
                                              {"tensor_cores", op.info.tensor_cores},
                                              {"flops", op.info.flops},
                                              {"bytes", op.info.bytes},
                                              {"note", op.info.note}})}});
}

}  // namespace

Json chrome_trace(const ProfileRecord& record) {
  std::vector<Span> spans = record.timeline;
  std::ranges::stable_sort(spans, {}, &Span::start);
  Json events = Json::array();
  events.push(name_event("process_name", 0, record.model + " on " + record.device.name));
  std::vector<double> busy_until;
  for (const Span& span : spans) {
    size_t track = 0;
    while (track < busy_until.size() && busy_until[track] > span.start) ++track;
    if (track == busy_until.size()) {
      busy_until.emplace_back();
      events.push(name_event("thread_name", track, fmt::format("track {}", track)));
    }
    busy_until[track] = span.end;
    events.push(span_event(span, record.ops[span.launch], track));
  }
  return Json::object({{"displayTimeUnit", "ms"}, {"traceEvents", std::move(events)}});
}

}  // namespace netlap
