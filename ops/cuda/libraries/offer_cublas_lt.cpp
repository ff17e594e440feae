// cuBLASLt is column-major, so the row-major c = a b is given to it as cᵀ = bᵀ aᵀ.
#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <bit>

#include "ops/cuda/driver/context.h"
#include "ops/launch/backend.h"
#include "ops/primitives/matmul.h"
#include "runtime/base/text.h"
#include "runtime/tensor/dtype_codes.h"

namespace netlap::cuda {
namespace {

#define NETLAP_LT(function, ...) check(NETLAP_IMPORT(cublas_lt, function)(__VA_ARGS__), #function)

void check(cublasStatus_t status, std::string_view what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message =
      fmt::format("{}: {}", what, NETLAP_IMPORT(cublas_lt, cublasLtGetStatusString)(status));
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory(message);
  throw DeviceError(message);
}

cudaDataType_t cuda_type(DType dtype) {
  static const DTypeCodes<cudaDataType_t> codes{"cuBLASLt",
                                                {{DType::F16, CUDA_R_16F},
                                                 {DType::BF16, CUDA_R_16BF},
                                                 {DType::F32, CUDA_R_32F},
                                                 {DType::F64, CUDA_R_64F},
                                                 {DType::I8, CUDA_R_8I},
                                                 {DType::I32, CUDA_R_32I},
                                                 {DType::F8E4M3, CUDA_R_8F_E4M3}}};
  return codes.code_of(dtype);
}

cublasComputeType_t compute_type(DType accumulator, bool allow_tf32) {
  static const DTypeCodes<cublasComputeType_t> codes{"cuBLASLt's accumulator",
                                                     {{DType::F32, CUBLAS_COMPUTE_32F},
                                                      {DType::F64, CUBLAS_COMPUTE_64F},
                                                      {DType::I32, CUBLAS_COMPUTE_32I}}};
  return allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : codes.code_of(accumulator);
}

Owned<cublasLtMatrixLayout_t> transposed_layout(const Matrices& m, DType dtype) {
  cublasLtMatrixLayout_t layout = nullptr;
  NETLAP_LT(cublasLtMatrixLayoutCreate, &layout, cuda_type(dtype), m.row_major ? m.columns : m.rows,
            m.row_major ? m.rows : m.columns, m.leading);
  Owned<cublasLtMatrixLayout_t> owner(layout,
                                      NETLAP_IMPORT(cublas_lt, cublasLtMatrixLayoutDestroy));
  const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
    NETLAP_LT(cublasLtMatrixLayoutSetAttribute, layout, name, &value, sizeof value);
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(m.batch));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, m.batch_stride);
  return owner;
}

cublasLtEpilogue_t library_epilogue(const Epilogue& epilogue) {
  int flags = epilogue.bias ? CUBLASLT_EPILOGUE_BIAS : 0;
  if (epilogue.activation == Fn::Relu) flags |= CUBLASLT_EPILOGUE_RELU;
  if (epilogue.activation == Fn::GeluTanh) flags |= CUBLASLT_EPILOGUE_GELU;
  return flags == 0 ? CUBLASLT_EPILOGUE_DEFAULT : static_cast<cublasLtEpilogue_t>(flags);
}

/// The descriptors of one product, which all its engines share.
class Gemm {
 public:
  Gemm(const Call& call, const GemmProblem& problem, Context& context)
      : context_(context),
        p_(problem),
        a_(transposed_layout(p_.a, p_.types.a)),
        b_(transposed_layout(p_.b, p_.types.b)),
        c_(transposed_layout(p_.c, p_.types.result)) {
    const DType accumulator = p_.types.accumulator;
    cublasLtMatmulDesc_t operation = nullptr;
    NETLAP_LT(cublasLtMatmulDescCreate, &operation, compute_type(accumulator, call.allow_tf32),
              cuda_type(accumulator));
    operation_ = {operation, NETLAP_IMPORT(cublas_lt, cublasLtMatmulDescDestroy)};
    set(CUBLASLT_MATMUL_DESC_TRANSA, p_.b.row_major ? CUBLAS_OP_N : CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_TRANSB, p_.a.row_major ? CUBLAS_OP_N : CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, library_epilogue(p_.epilogue));
    // As in our own kernel, the tensor cores' partial sums are not promoted.
    if (is_8_bit_float(p_.types.a)) set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
    if (p_.epilogue.scaled_to) scale_by_vectors();
  }

  std::vector<cublasLtMatmulHeuristicResult_t> propose(const Call& call) const {
    cublasLtMatmulPreference_t preference = nullptr;
    NETLAP_LT(cublasLtMatmulPreferenceCreate, &preference);
    const Owned<cublasLtMatmulPreference_t> owner(
        preference, NETLAP_IMPORT(cublas_lt, cublasLtMatmulPreferenceDestroy));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      NETLAP_LT(cublasLtMatmulPreferenceSetAttribute, preference, name, &value, sizeof value);
    };
    const auto alignment = [](const View& view) {
      return static_cast<uint32_t>(std::min<int64_t>(view.alignment(), 16));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{32} << 20);
    // The other schemes keep partial sums in the result's type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(call.inputs[1]));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(call.inputs[0]));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(call.outputs[0]));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(call.outputs[0]));
    if (!call.allow_tensor_cores) {
      prefer(CUBLASLT_MATMUL_PREF_IMPL_MASK,
             ~uint64_t{CUBLASLT_NUMERICAL_IMPL_FLAGS_TENSOR_OP_MASK});
    }
    std::vector<cublasLtMatmulHeuristicResult_t> results(16);
    int count = 0;
    const cublasStatus_t status = NETLAP_IMPORT(cublas_lt, cublasLtMatmulAlgoGetHeuristic)(
        context_.cublas_lt(), operation_.get(), b_.get(), a_.get(), c_.get(), c_.get(), preference,
        static_cast<int>(results.size()), results.data(), &count);
    results.resize(status == CUBLAS_STATUS_SUCCESS ? count : 0);
    return results;
  }

  void run(const cublasLtMatmulHeuristicResult_t& choice, const KernelArgs& args) const {
    static constexpr std::array<float, 2> kSingles = {0, 1};
    static constexpr std::array<double, 2> kDoubles = {0, 1};
    static constexpr std::array<int32_t, 2> kIntegers = {0, 1};
    const auto number = [&](bool one) -> const void* {
      if (p_.types.accumulator == DType::I32) return &kIntegers[one ? 1 : 0];
      if (p_.types.accumulator == DType::F64) return &kDoubles[one ? 1 : 0];
      return &kSingles[one ? 1 : 0];
    };
    const Epilogue& epilogue = p_.epilogue;
    if (epilogue.bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, args.inputs[Epilogue::bias_input()]);
    if (epilogue.scaled_to)
      set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, args.inputs[epilogue.scale_input()]);
    const void* residual =
        epilogue.residual ? args.inputs[epilogue.residual_input()] : args.outputs[0];
    NETLAP_LT(cublasLtMatmul, context_.cublas_lt(), operation_.get(), number(true), args.inputs[1],
              b_.get(), args.inputs[0], a_.get(), number(epilogue.residual), residual, c_.get(),
              args.outputs[0], c_.get(), &choice.algo, args.workspace, choice.workspaceSize,
              context_.stream());
  }

 private:
  /// A scale for each column needs one for each row too.
  void scale_by_vectors() {
    ones_ = context_.allocate(std::max(p_.c.rows, p_.c.columns) * int64_t{sizeof(float)});
    NETLAP_CU(cuMemsetD32Async, device_pointer(ones_.get()), std::bit_cast<uint32_t>(1.0F),
              p_.c.rows, context_.stream());
    for (const auto mode : {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE}) {
      set(mode, int32_t{CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F});
    }
    // The heuristics want both pointers.
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, ones_.get());
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, ones_.get());
  }

  template <class T>
  void set(cublasLtMatmulDescAttributes_t name, T value) const {
    NETLAP_LT(cublasLtMatmulDescSetAttribute, operation_.get(), name,
              static_cast<const void*>(&value), sizeof(T));
  }

  Context& context_;
  GemmProblem p_;
  Owned<cublasLtMatrixLayout_t> a_;
  Owned<cublasLtMatrixLayout_t> b_;
  Owned<cublasLtMatrixLayout_t> c_;
  Owned<cublasLtMatmulDesc_t> operation_;
  Memory ones_;
};

class GemmKernel final : public Kernel {
 public:
  GemmKernel(Gemm gemm, const cublasLtMatmulHeuristicResult_t& choice)
      : gemm_(std::move(gemm)), choice_(choice) {}

  int64_t workspace_bytes() const override { return static_cast<int64_t>(choice_.workspaceSize); }
  void launch(const KernelArgs& args) override { gemm_.run(choice_, args); }

 private:
  Gemm gemm_;
  cublasLtMatmulHeuristicResult_t choice_;
};

/// "cublaslt algo66_tile=23_stages=35_cluster=3".
std::string name_of(const cublasLtMatmulAlgo_t& algo) {
  std::string name = "cublaslt ";
  const auto add = [&](std::string_view label, cublasLtMatmulAlgoConfigAttributes_t which,
                       auto usual) {
    auto value = usual;
    size_t written = 0;
    NETLAP_LT(cublasLtMatmulAlgoConfigGetAttribute, &algo, which, &value, sizeof value, &written);
    if (value != usual) name += fmt::format("{}{}", label, value);
  };
  add("algo", CUBLASLT_ALGO_CONFIG_ID, int32_t{-1});
  add("_tile=", CUBLASLT_ALGO_CONFIG_TILE_ID, uint32_t{0});
  add("_stages=", CUBLASLT_ALGO_CONFIG_STAGES_ID, uint32_t{0});
  add("_cluster=", CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, uint16_t{0});
  add("_split=", CUBLASLT_ALGO_CONFIG_SPLITK_NUM, int32_t{1});
  add("_swizzle=", CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, uint32_t{0});
  add("_custom=", CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, uint32_t{0});
  return name;
}

bool uses_tensor_cores(const cublasLtMatmulAlgo_t& algo) {
  uint64_t flags = 0;
  size_t written = 0;
  NETLAP_LT(cublasLtMatmulAlgoCapGetAttribute, &algo, CUBLASLT_ALGO_CAP_NUMERICAL_IMPL_FLAGS,
            &flags, sizeof flags, &written);
  return (flags & CUBLASLT_NUMERICAL_IMPL_FLAGS_TENSOR_OP_MASK) != 0;
}

/// cuBLASLt gives integers no epilogue. 8-bit floats have one, with a scale for each column, only
/// on Hopper and for a wider result, and its bias must then have that result's 16 bits.
bool takes_quantized(const GemmProblem& p, const Call& call, const Target& target) {
  if (!p.is_quantized() || p.types.a != p.types.b || !p.a.row_major || p.b.row_major) return false;
  if (p.types.a != DType::F8E4M3) return p.types.a == DType::I8 && p.epilogue.empty();
  const DType result = p.types.result;
  if (p.epilogue.empty()) return true;
  return target.features.wgmma && p.c.batch == 1 && widened(result) == DType::F32 &&
         size_of(result) > 1 &&
         (!p.epilogue.bias ||
          (is_16_bit_float(result) && call.inputs[Epilogue::bias_input()].dtype == result));
}

}  // namespace

void offer_cublas_lt(const Call& call, Context& context, std::vector<Engine>& engines) {
  const std::optional<GemmProblem> problem = GemmProblem::of(call);
  if (!problem || problem->c.batch > INT32_MAX ||
      !(problem->is_unscaled_float() || takes_quantized(*problem, call, context.target())))
    return;
  const Fn activation = problem->epilogue.activation.value_or(Fn::Relu);
  if (activation != Fn::Relu && activation != Fn::GeluTanh) return;
  const Gemm gemm(call, *problem, context);
  for (const cublasLtMatmulHeuristicResult_t& choice : gemm.propose(call)) {
    const std::string name = name_of(choice.algo);
    if (std::ranges::find(engines, name, &Engine::name) != engines.end()) continue;
    engines.push_back({.name = name,
                       .instantiate = [=] { return std::make_shared<GemmKernel>(gemm, choice); },
                       .tensor_cores = uses_tensor_cores(choice.algo)});
  }
}

}  // namespace netlap::cuda
