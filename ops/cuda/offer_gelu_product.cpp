// Unlike our other kernels this one takes tensor maps, which only the driver can make.
#include <algorithm>
#include <array>

#include "ops/chained.h"
#include "ops/cuda/context.h"
#include "ops/cuda/gelu_product.h"
#include "ops/cuda/kernels/own_kernel.h"
#include "ops/cuda/library_engines.h"
#include "ops/cuda/nvrtc.h"
#include "ops/fused.h"
#include "runtime/text.h"

namespace netlap::cuda {
namespace {

constexpr int64_t kTile = 128;
constexpr int kCluster = 2;
constexpr int kThreads = 384;
constexpr int kSharedBytes = 225 * 1024;
constexpr const char* kKernelName = "gelu_product_wgmma";

/// Whether the tail takes GELU of each element of the product, and stores it in the same order.
bool is_plain_gelu(const Chained& op) {
  const auto* fused = op.tail.op.as<Fused>();
  if (!fused || fused->steps.size() != 2 || fused->steps[1].kind != Step::Kind::Apply ||
      fused->steps[1].fn != Fn::Gelu || fused->results != std::vector{1}) {
    return false;
  }
  const View& from = op.tail.inputs[op.link];
  const View& to = op.tail.outputs[0];
  return from.type() == to.type() && from.strides == to.strides && to.is_dense() &&
         to.count() == op.product.outputs[0].count();
}

CUtensorMap map_of(const void* address, const Matrices& m, unsigned box_rows) {
  const auto [inner, outer] =
      m.row_major ? std::pair(m.columns, m.rows) : std::pair(m.rows, m.columns);
  const std::array sizes = {static_cast<cuuint64_t>(inner), static_cast<cuuint64_t>(outer)};
  const auto pitch = static_cast<cuuint64_t>(2 * m.leading);
  const std::array<cuuint32_t, 2> box = {64, box_rows};
  const std::array<cuuint32_t, 2> steps = {1, 1};
  CUtensorMap map;
  NETLAP_CU(cuTensorMapEncodeTiled, &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2,
            const_cast<void*>(address), sizes.data(), &pitch, box.data(), steps.data(),
            CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}

class GeluProductKernel final : public Kernel {
 public:
  GeluProductKernel(const GeluProduct& problem, Context& context) : p_(problem), context_(context) {
    const std::string cubin = compile_to_cubin(p_.source(), context.info().compute_capability);
    context.activate();
    CUmodule module = nullptr;
    NETLAP_CU(cuModuleLoadData, &module, cubin.data());
    module_ = {module, NETLAP_IMPORT(driver, cuModuleUnload)};
    NETLAP_CU(cuModuleGetFunction, &function_, module, kKernelName);
    NETLAP_CU(cuFuncSetAttribute, function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
              kSharedBytes);
  }

  void launch(const KernelArgs& args) override {
    struct {
      CUtensorMap a, b, c;
      const void* bias;
    } operands{map_of(args.inputs[0], p_.gemm.a, 64), map_of(args.inputs[1], p_.gemm.b, 64),
               map_of(args.outputs[0], p_.gemm.c, 16),
               p_.gemm.epilogue.bias ? args.inputs[Epilogue::bias_input()] : nullptr};
    std::array<void*, 1> parameters = {&operands};
    CUlaunchAttribute early{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
    early.value.programmaticStreamSerializationAllowed = 1;
    const CUlaunchConfig config{static_cast<unsigned>(p_.blocks),
                                1,
                                1,
                                kThreads,
                                1,
                                1,
                                kSharedBytes,
                                context_.stream(),
                                &early,
                                1};
    NETLAP_CU(cuLaunchKernelEx, &config, function_, parameters.data(), nullptr);
  }

 private:
  GeluProduct p_;
  Context& context_;
  Owned<CUmodule> module_;
  CUfunction function_ = nullptr;
};

}  // namespace

std::optional<GeluProduct> GeluProduct::of(const Call& call, const DeviceInfo& device) {
  const auto* op = call.op.as<Chained>();
  if (!op || device.compute_capability != 90 || !is_plain_gelu(*op)) return std::nullopt;
  const std::optional<GemmProblem> gemm = GemmProblem::of(op->product);
  const auto is_aligned = [](const View& view) { return view.alignment() >= 16; };
  if (!gemm || !is_16_bit_float(gemm->dtype) || gemm->epilogue.residual ||
      gemm->epilogue.activation || gemm->c.batch != 1 || !gemm->a.row_major || !gemm->c.row_major ||
      gemm->c.columns % kTile != 0 || gemm->a.leading % 8 != 0 || gemm->b.leading % 8 != 0 ||
      std::max({gemm->c.rows, gemm->c.columns, gemm->a.columns}) > 1 << 22 ||
      !std::ranges::all_of(call.inputs, is_aligned) || !is_aligned(call.outputs[0])) {
    return std::nullopt;
  }
  const int64_t tiles = ceil_div(gemm->c.rows, kTile * kCluster) * (gemm->c.columns / kTile);
  const int64_t clusters = std::min<int64_t>(tiles, device.multiprocessors / kCluster);
  return GeluProduct{*gemm, static_cast<int>(clusters * kCluster)};
}

std::string GeluProduct::source() const {
  std::string text = prelude();
  for (const char* file : {"cluster.cuh", "tiled_product.cuh", "gelu_product.cuh"})
    text += embedded_file(file);
  return text + fmt::format(R"(using namespace netlap::gelu_product;
static_assert(sizeof(Shared) <= {8});
extern "C" __global__ void __cluster_dims__({6}, 1, 1) __launch_bounds__({9}, 1)
{0}(const __grid_constant__ Operands operands) {{
  Block<{1}, Sizes{{{2}, {3}, {4}, {5}, {6}, {7}}}>(operands).run();
}}
)",
                            kKernelName, name_of(gemm.dtype), gemm.c.rows, gemm.c.columns,
                            gemm.a.columns, gemm.b.row_major, kCluster, blocks, kSharedBytes,
                            kThreads);
}

void offer_gelu_product(const Call& call, Context& context, std::vector<Engine>& engines) {
  const std::optional<GeluProduct> problem = GeluProduct::of(call, context.info());
  if (!problem) return;
  engines.push_back(
      {.name = "wgmma-gelu",
       .instantiate = [problem,
                       &context] { return std::make_shared<GeluProductKernel>(*problem, context); },
       .tensor_cores = true});
}

}  // namespace netlap::cuda
