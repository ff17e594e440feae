#include "graph/prepare.h"

#include "graph/passes/apply_precision.h"
#include "graph/passes/attach_epilogues.h"

namespace netlap {
namespace {

DType storage_of(Precision precision) {
  if (precision == Precision::Fp16) return DType::F16;
  return precision == Precision::Bf16 ? DType::BF16 : DType::F32;
}

}  // namespace

Graph prepare(Graph graph, const CompileOptions& options) {
  attach_epilogues(graph);
  if (options.precision != Precision::Own) {
    apply_precision(graph, storage_of(options.precision), options.keep_fp32);
  }
  verify(graph);
  return graph;
}

}  // namespace netlap
