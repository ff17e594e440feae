#include "ops/cuda/driver/graph_recording.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <functional>
#include <thread>

#include "ops/cuda/driver/counters.h"
#include "ops/cuda/driver/cupti.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap::cuda {
namespace {

Owned<CUevent> make_event() {
  CUevent event = nullptr;
  NETLAP_CU(cuEventCreate, &event, CU_EVENT_DEFAULT);
  return {event, NETLAP_IMPORT(driver, cuEventDestroy)};
}

double seconds_between(const Owned<CUevent>& start, const Owned<CUevent>& end) {
  float milliseconds = 0;
  NETLAP_CU(cuEventSynchronize, end.get());
  NETLAP_CU(cuEventElapsedTime, &milliseconds, start.get(), end.get());
  return milliseconds * 1e-3;
}

/// If another thread synchronizes the device during a capture, as PyTorch may, the capture is
/// invalidated. It is then repeated, so `enqueue` may be called several times.
Owned<CUgraph> capture(CUstream stream, const std::function<void()>& enqueue) {
  // A launch that is refused can invalidate a capture too, so the pauses add up to only half a
  // second.
  constexpr int kAttempts = 100;
  constexpr std::chrono::microseconds kPauseStep(100);
  // A library reports an invalidated capture as a failure of its own. Only the driver's own calls
  // show for certain that it came from outside.
  bool was_interrupted = false;
  for (int attempt = 1;; ++attempt) {
    // Libraries load their kernels on first use, which only the relaxed mode allows.
    NETLAP_CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    std::exception_ptr failure;
    try {
      enqueue();
    } catch (const TransientError&) {
      was_interrupted = true;
      failure = std::current_exception();
    } catch (...) {
      failure = std::current_exception();
    }
    CUgraph captured = nullptr;
    const CUresult result = NETLAP_IMPORT(driver, cuStreamEndCapture)(stream, &captured);
    Owned<CUgraph> graph;
    if (captured != nullptr) graph = {captured, NETLAP_IMPORT(driver, cuGraphDestroy)};
    if (result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) {
      was_interrupted |= !failure;
      if (attempt < kAttempts) {
        std::this_thread::sleep_for(attempt * kPauseStep);
        continue;
      }
      if (was_interrupted) {
        fail_device<TransientError>(
            "CUDA: a graph could not be captured in {} attempts, since another thread keeps "
            "synchronizing the device",
            kAttempts);
      }
    }
    if (failure) std::rethrow_exception(failure);
    check(result, "cuStreamEndCapture");
    return graph;
  }
}

Owned<CUgraphExec> instantiate(const Owned<CUgraph>& graph) {
  CUgraphExec executable = nullptr;
  NETLAP_CU(cuGraphInstantiateWithFlags, &executable, graph.get(), 0);
  return {executable, NETLAP_IMPORT(driver, cuGraphExecDestroy)};
}

void enqueue(const BoundLaunch& launch) {
  try {
    launch.kernel->launch(launch.args);
  } catch (const TransientError& error) {
    fail_device<TransientError>("{}: {}", launch.label, error.what());
  } catch (const Error& error) {
    fail_device("{}: {}", launch.label, error.what());
  }
}

class GraphRecording final : public Recording {
 public:
  GraphRecording(Context& context, std::vector<BoundLaunch> launches)
      : context_(context),
        stream_(context.stream()),
        launches_(std::move(launches)),
        counters_(context, launches_) {
    graph_ = capture(stream_, [this] { enqueue_with_edges(); });
    gather_memsets();
    executable_ = instantiate(graph_);
  }

  ~GraphRecording() override {
    const Context::Use use(context_);
    executable_.reset();
    graph_.reset();
  }

  void run() override {
    const Context::Use use(context_);
    NETLAP_CU(cuGraphLaunch, executable_.get(), stream_);
  }

  double time(int steps) override {
    const Context::Use use(context_);
    const Owned<CUevent> start = make_event();
    const Owned<CUevent> end = make_event();
    NETLAP_CU(cuEventRecord, start.get(), stream_);
    for (int step = 0; step < steps; ++step) run();
    NETLAP_CU(cuEventRecord, end.get(), stream_);
    return seconds_between(start, end) / steps;
  }

  Timeline trace(int steps) override {
    const Context::Use use(context_);
    try {
      return trace_with_cupti(steps);
    } catch (const DeviceError& error) {
      NETLAP_CU(cuStreamSynchronize, stream_);  // throws if it was the step that failed
      notice(fmt::format("per-op times come from events, which add to them: {}", error.what()));
      return trace_with_events(steps);
    }
  }

  std::vector<std::string> kernel_names() const override {
    const Context::Use use(context_);
    std::vector<std::string> names;
    for (CUgraphNode node : nodes()) {
      CUDA_KERNEL_NODE_PARAMS kernel{};
      const char* name = nullptr;
      CUgraphNodeType type{};
      NETLAP_CU(cuGraphNodeGetType, node, &type);
      if (type == CU_GRAPH_NODE_TYPE_KERNEL &&
          NETLAP_IMPORT(driver, cuGraphKernelNodeGetParams)(node, &kernel) == CUDA_SUCCESS &&
          NETLAP_IMPORT(driver, cuFuncGetName)(&name, kernel.func) == CUDA_SUCCESS) {
        names.push_back(demangled(name));
      }
    }
    return names;
  }

 private:
  static constexpr int kNoLaunch = -1;

  /// One stream serves all branches: before each launch it is told what that one must follow.
  void enqueue_with_edges() {
    owners_.clear();
    std::vector<std::vector<CUgraphNode>> ends;
    for (const BoundLaunch& launch : launches_) {
      std::vector<CUgraphNode> after;
      for (const int earlier : launch.after) {
        after.insert(after.end(), ends[earlier].begin(), ends[earlier].end());
      }
      NETLAP_CU(cuStreamUpdateCaptureDependencies, stream_, after.data(), nullptr, after.size(),
                CU_STREAM_SET_CAPTURE_DEPENDENCIES);
      enqueue(launch);
      CUstreamCaptureStatus status{};
      CUgraph graph = nullptr;
      const CUgraphNode* last = nullptr;
      const CUgraphEdgeData* edges = nullptr;
      size_t count = 0;
      NETLAP_CU(cuStreamGetCaptureInfo, stream_, &status, nullptr, &graph, &last, &edges, &count);
      ends.emplace_back(last, last + count);
      NETLAP_CU(cuGraphGetNodes, graph, nullptr, &count);
      owners_.resize(count, static_cast<int>(ends.size()) - 1);
    }
  }

  /// In the order in which they were made.
  std::vector<CUgraphNode> nodes() const {
    std::vector<CUgraphNode> all(owners_.size());
    size_t count = all.size();
    if (count > 0) NETLAP_CU(cuGraphGetNodes, graph_.get(), all.data(), &count);
    return all;
  }

  void gather_memsets() {
    const std::vector<CUgraphNode> all = nodes();
    std::vector<CUgraphNode> memsets;
    std::vector<int> kept;
    for (size_t i = 0; i < all.size(); ++i) {
      const bool is_first_of_several = (i == 0 || owners_[i - 1] != owners_[i]) &&
                                       i + 1 < all.size() && owners_[i + 1] == owners_[i];
      if (is_first_of_several && counters_.is_cleared_by(all[i], launches_[owners_[i]])) {
        memsets.push_back(all[i]);
      } else {
        kept.push_back(owners_[i]);
      }
    }
    counters_.clear_at_start(graph_.get(), memsets);
    if (!memsets.empty()) kept.push_back(kNoLaunch);
    owners_ = std::move(kept);
  }

  /// CUPTI has no record of the events and host functions that NCCL adds to a graph.
  std::vector<int> owners_of_traced_nodes() const {
    const std::vector<CUgraphNode> all = nodes();
    std::vector<int> owners;
    for (size_t i = 0; i < all.size(); ++i) {
      CUgraphNodeType type{};
      NETLAP_CU(cuGraphNodeGetType, all[i], &type);
      if (type == CU_GRAPH_NODE_TYPE_KERNEL || type == CU_GRAPH_NODE_TYPE_MEMCPY ||
          type == CU_GRAPH_NODE_TYPE_MEMSET) {
        owners.push_back(owners_[i]);
      }
    }
    return owners;
  }

  Timeline trace_with_cupti(int steps) const {
    const std::vector<std::vector<Activity>> traced = trace_activities(steps + 1, [&] {
      // Some drivers do not report the nodes of a graph that was instantiated before tracing began.
      const Owned<CUgraphExec> executable = instantiate(graph_);
      for (int step = 0; step <= steps; ++step) NETLAP_CU(cuGraphLaunch, executable.get(), stream_);
      NETLAP_CU(cuStreamSynchronize, stream_);
    });
    Timeline timeline{"CUPTI"};
    const std::vector<int> owners = owners_of_traced_nodes();
    for (const std::vector<Activity>& step : std::span(traced).subspan(1)) {
      timeline.steps.push_back(spans_of(step, owners));
    }
    return timeline;
  }

  std::vector<Span> spans_of(const std::vector<Activity>& activities,
                             const std::vector<int>& owners) const {
    std::vector<Span> spans;
    std::vector<double> ends(launches_.size());
    if (activities.size() != owners.size()) {
      fail_device("CUPTI reports {} of the graph's {} nodes", activities.size(), owners.size());
    }
    for (size_t i = 0; i < activities.size(); ++i) {
      const Activity& activity = activities[i];
      const int launch = owners[i];
      if (launch == kNoLaunch) continue;
      // A kernel that is launched early only waits until those before it have ended.
      double start = std::max(activity.start, ends[launch]);
      for (const int earlier : launches_[launch].after) start = std::max(start, ends[earlier]);
      spans.push_back({launch, activity.name, std::min(start, activity.end), activity.end});
      ends[launch] = std::max(ends[launch], activity.end);
    }
    return spans;
  }

  Timeline trace_with_events(int steps) const {
    std::vector<Owned<CUevent>> events(launches_.size() + 1);
    std::ranges::generate(events, make_event);
    const Owned<CUgraphExec> executable = instantiate(capture(stream_, [&] {
      for (size_t i = 0; i < events.size(); ++i) {
        NETLAP_CU(cuEventRecordWithFlags, events[i].get(), stream_, CU_EVENT_RECORD_EXTERNAL);
        if (i < launches_.size()) enqueue(launches_[i]);
      }
    }));
    Timeline timeline{"events", std::vector<std::vector<Span>>(steps)};
    for (std::vector<Span>& spans : timeline.steps) {
      NETLAP_CU(cuGraphLaunch, executable.get(), stream_);
      NETLAP_CU(cuStreamSynchronize, stream_);
      for (int i = 0; i < std::ssize(launches_); ++i) {
        spans.push_back(
            {i, "", i == 0 ? 0 : spans.back().end, seconds_between(events[0], events[i + 1])});
      }
    }
    return timeline;
  }

  Context& context_;
  CUstream stream_;
  std::vector<BoundLaunch> launches_;
  Counters counters_;
  std::vector<int> owners_;  ///< the launch of each node, in the order of `nodes()`
  Owned<CUgraph> graph_;
  Owned<CUgraphExec> executable_;
};

}  // namespace

std::unique_ptr<Recording> record_graph(Context& context, std::vector<BoundLaunch> launches) {
  const Context::Use use(context);
  return std::make_unique<GraphRecording>(context, std::move(launches));
}

}  // namespace netlap::cuda
