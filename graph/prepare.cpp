#include "graph/prepare.h"

#include "graph/passes/apply_precision.h"
#include "graph/passes/attach_epilogues.h"
#include "graph/passes/attach_quantized_epilogues.h"
#include "graph/passes/fold_quantization.h"
#include "graph/passes/group_norms.h"
#include "graph/passes/merge_products.h"
#include "graph/passes/recognize_attention.h"
#include "graph/passes/recognize_gelu.h"
#include "graph/passes/recognize_norms.h"
#include "graph/passes/simplify_views.h"
#include "graph/passes/skip_unread.h"

namespace netlap {

DType storage_of(Precision precision) {
  if (precision == Precision::Fp16) return DType::F16;
  return precision == Precision::Bf16 ? DType::BF16 : DType::F32;
}

Graph prepare(Graph graph, const CompileOptions& options) {
  // Before the epilogues, which would take the patterns' factors and masks for their own.
  recognize_gelu(graph);
  recognize_norms(graph);
  // The scale and bias of a group norm were out of reach behind its Reshape.
  if (recognize_group_norms(graph)) recognize_norms(graph);
  recognize_attention(graph);
  fold_quantization(graph);
  attach_epilogues(graph);
  attach_quantized_epilogues(graph);
  // A product that is no longer transposed may take a residual.
  if (simplify_views(graph)) attach_epilogues(graph);
  skip_unread(graph);
  merge_products(graph);
  if (storage_of(options.precision) != DType::F32) add_residuals_in_norms(graph);
  if (options.precision != Precision::Own) {
    apply_precision(graph, storage_of(options.precision), options.keep_fp32);
  }
  verify(graph);
  return graph;
}

}  // namespace netlap
