#include "ops/cuda/driver/counters.h"

#include <utility>

#include "runtime/tensor/view.h"

namespace netlap::cuda {
namespace {

bool has_counter(const BoundLaunch& launch) {
  const int64_t bytes = launch.kernel->workspace_bytes();
  return bytes > 0 && bytes <= kBufferAlignment;
}

/// For the driver's functions that give a count, and then that many nodes.
template <class Query>
std::vector<CUgraphNode> listed(Query query) {
  size_t count = 0;
  check(query(nullptr, nullptr, &count), "listing a graph's nodes");
  std::vector<CUgraphNode> nodes(count);
  std::vector<CUgraphEdgeData> edges(count);
  if (count > 0) check(query(nodes.data(), edges.data(), &count), "listing a graph's nodes");
  return nodes;
}

void bypass(CUgraph graph, CUgraphNode node) {
  const auto earlier = listed([&](CUgraphNode* nodes, CUgraphEdgeData* edges, size_t* count) {
    return NETLAP_IMPORT(driver, cuGraphNodeGetDependencies)(node, nodes, edges, count);
  });
  const auto later = listed([&](CUgraphNode* nodes, CUgraphEdgeData* edges, size_t* count) {
    return NETLAP_IMPORT(driver, cuGraphNodeGetDependentNodes)(node, nodes, edges, count);
  });
  NETLAP_CU(cuGraphDestroyNode, node);
  for (CUgraphNode from : earlier) {
    for (CUgraphNode to : later) NETLAP_CU(cuGraphAddDependencies, graph, &from, &to, nullptr, 1);
  }
}

}  // namespace

Counters::Counters(Context& context, std::vector<BoundLaunch>& launches) {
  for (const BoundLaunch& launch : launches) bytes_ += has_counter(launch) ? kBufferAlignment : 0;
  if (bytes_ == 0) return;
  memory_ = context.allocate(bytes_);
  std::byte* next = memory_.get();
  for (BoundLaunch& launch : launches) {
    if (has_counter(launch)) launch.args.workspace = std::exchange(next, next + kBufferAlignment);
  }
}

bool Counters::is_cleared_by(CUgraphNode first, const BoundLaunch& launch) const {
  CUgraphNodeType type{};
  NETLAP_CU(cuGraphNodeGetType, first, &type);
  if (bytes_ == 0 || !has_counter(launch) || type != CU_GRAPH_NODE_TYPE_MEMSET) return false;
  CUDA_MEMSET_NODE_PARAMS fill{};
  NETLAP_CU(cuGraphMemsetNodeGetParams, first, &fill);
  const CUdeviceptr slot = device_pointer(launch.args.workspace);
  return fill.value == 0 && fill.height <= 1 && fill.dst >= slot &&
         fill.dst + fill.width * fill.elementSize <= slot + kBufferAlignment;
}

void Counters::clear_at_start(CUgraph graph, const std::vector<CUgraphNode>& memsets) const {
  if (memsets.empty()) return;
  for (CUgraphNode node : memsets) bypass(graph, node);
  const auto roots = listed([&](CUgraphNode* nodes, CUgraphEdgeData* /*edges*/, size_t* count) {
    return NETLAP_IMPORT(driver, cuGraphGetRootNodes)(graph, nodes, count);
  });
  CUcontext context = nullptr;
  NETLAP_CU(cuCtxGetCurrent, &context);
  const CUDA_MEMSET_NODE_PARAMS fill{.dst = device_pointer(memory_.get()),
                                     .elementSize = 4,
                                     .width = static_cast<size_t>(bytes_ / 4),
                                     .height = 1};
  CUgraphNode start = nullptr;
  NETLAP_CU(cuGraphAddMemsetNode, &start, graph, nullptr, 0, &fill, context);
  for (CUgraphNode root : roots)
    NETLAP_CU(cuGraphAddDependencies, graph, &start, &root, nullptr, 1);
}

}  // namespace netlap::cuda
