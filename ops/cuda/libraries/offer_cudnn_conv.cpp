#include <algorithm>

#include "ops/cuda/driver/context.h"
#include "ops/cuda/libraries/cudnn_conv.h"
#include "ops/cuda/libraries/cudnn_engines.h"
#include "runtime/base/text.h"

namespace netlap::cuda {
namespace {

// Tensor identifiers. The call's inputs are 0, 1, ...
constexpr int64_t kResult = 10;
constexpr int64_t kZeroBias = 11;
constexpr int64_t kFirstVirtual = 20;

/// Precompiled fusions all have a bias, so one of zeros stands in.
bool needs_zero_bias(const Epilogue& epilogue) { return !epilogue.empty() && !epilogue.bias; }

DType zero_bias_type(const Product& p) { return p.is_quantized() ? DType::F32 : p.types.result; }

/// cuDNN is at its best in two dimensions, so a 1-D problem gets a height of 1.
Shape two_dimensional(Shape values, int64_t first_spatial, int64_t filler) {
  if (std::ssize(values) == first_spatial + 1)
    values.insert(values.begin() + first_spatial, filler);
  return values;
}

class ConvGraph {
 public:
  explicit ConvGraph(const Call& call) : call_(call), p_(ConvProblem::of(call).value()) {
    const int64_t rank = std::max<int64_t>(p_.x.rank(), 4);
    const auto is_last = [](const View& view) { return view.is_dense(channels_last(view.rank())); };
    // The result may be some of the channels of a Concat.
    const bool writes_last = is_last(p_.y) || p_.y.strides[1] == 1;
    order_ = is_last(p_.x) && is_last(p_.w) && writes_last ? channels_last(rank) : all_axes(rank);
  }

  std::vector<Descriptor> operations() && {
    const Epilogue& epilogue = p_.epilogue;
    if (epilogue.activation.value_or(Fn::Relu) != Fn::Relu) fail_device("cuDNN fuses only ReLU");
    left_ = epilogue.empty() ? 0 : 1 + (epilogue.residual ? 1 : 0) + (epilogue.activation ? 1 : 0);
    left_ += epilogue.scaled_to ? 1 : 0;
    Descriptor value = convolve();
    if (const size_t i = epilogue.scale_input(); epilogue.scaled_to) {
      value = apply(CUDNN_POINTWISE_MUL, value, by_channel(DType::F32, static_cast<int64_t>(i)));
    }
    if (const size_t i = epilogue.residual_input(); epilogue.residual) {
      value = apply(CUDNN_POINTWISE_ADD, value, tensor(call_.inputs[i], static_cast<int64_t>(i)));
    }
    if (!epilogue.empty()) {
      constexpr size_t kBias = Epilogue::bias_input();
      value = apply(CUDNN_POINTWISE_ADD, value,
                    epilogue.bias ? by_channel(call_.inputs[kBias].dtype, kBias)
                                  : by_channel(zero_bias_type(p_), kZeroBias));
    }
    if (epilogue.activation) apply(CUDNN_POINTWISE_RELU_FWD, value, std::nullopt);
    return std::move(operations_);
  }

 private:
  cudnnDataType_t compute_type() const { return cudnn_type(p_.types.accumulator); }
  /// Of the result of the next operation. Integer sums become floats as they are scaled.
  cudnnDataType_t working_type() const {
    return p_.is_quantized() && !operations_.empty() ? CUDNN_DATA_FLOAT : compute_type();
  }

  Descriptor by_channel(DType dtype, int64_t id) const {
    Shape channels(p_.y.rank(), 1);
    channels[1] = p_.y.shape[1];
    return tensor(View::row_major({dtype, channels}), id);
  }

  /// Axes of size 1 get the strides of a packed tensor, or cuDNN would take it for a strided one.
  Descriptor tensor(const View& view, int64_t id) const {
    const Shape shape = two_dimensional(view.shape, 2, 1);
    Shape strides = two_dimensional(view.strides, 2, 0);
    int64_t packed = 1;
    for (auto axis = order_.rbegin(); axis != order_.rend(); ++axis) {
      if (shape[*axis] == 1) strides[*axis] = packed;
      if (strides[*axis] <= 0) fail_device("cuDNN takes only positive strides");
      packed = std::max(packed, strides[*axis] * shape[*axis]);
    }
    const bool is_virtual = id >= kFirstVirtual;
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
             is_virtual ? working_type() : cudnn_type(view.dtype))
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
        .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, std::min<int64_t>(view.alignment(), 16))
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
        .finalize();
  }

  Descriptor next_result() {
    const int64_t id = left_ == 0 ? kResult : kFirstVirtual + left_;
    --left_;
    return tensor(call_.outputs[0], id);
  }

  Descriptor window() const {
    const Window& w = p_.window;
    return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
        .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, compute_type())
        .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
        .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::max<int64_t>(w.rank(), 2))
        .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, two_dimensional(w.pad_before, 0, 0))
        .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, two_dimensional(w.pad_after, 0, 0))
        .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, two_dimensional(w.dilations, 0, 1))
        .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, two_dimensional(w.strides, 0, 1))
        .finalize();
  }

  Descriptor convolve() {
    struct Form {
      cudnnBackendDescriptorType_t type;
      Descriptor::Name first, second, result, window, alpha, beta;
    };
#define NETLAP_FORM(TYPE, KIND, FIRST, SECOND, RESULT)          \
  Form{CUDNN_BACKEND_OPERATION_CONVOLUTION_##TYPE##_DESCRIPTOR, \
       CUDNN_ATTR_OPERATION_CONVOLUTION_##KIND##_##FIRST,       \
       CUDNN_ATTR_OPERATION_CONVOLUTION_##KIND##_##SECOND,      \
       CUDNN_ATTR_OPERATION_CONVOLUTION_##KIND##_##RESULT,      \
       CUDNN_ATTR_OPERATION_CONVOLUTION_##KIND##_CONV_DESC,     \
       CUDNN_ATTR_OPERATION_CONVOLUTION_##KIND##_ALPHA,         \
       CUDNN_ATTR_OPERATION_CONVOLUTION_##KIND##_BETA}
    Form form = NETLAP_FORM(FORWARD, FORWARD, X, W, Y);
    if (p_.result == ConvProblem::Result::X) form = NETLAP_FORM(BACKWARD_DATA, BWD_DATA, DY, W, DX);
    if (p_.result == ConvProblem::Result::W)
      form = NETLAP_FORM(BACKWARD_FILTER, BWD_FILTER, X, DY, DW);
#undef NETLAP_FORM
    Descriptor result = next_result();
    Descriptor operation(form.type);
    operation.set(form.first, tensor(call_.inputs[0], 0))
        .set(form.second, tensor(call_.inputs[1], 1))
        .set(form.result, result)
        .set(form.window, window());
    if (p_.types.accumulator == DType::F64) {
      operation.set(form.alpha, CUDNN_TYPE_DOUBLE, 1.0).set(form.beta, CUDNN_TYPE_DOUBLE, 0.0);
    } else {
      operation.set(form.alpha, CUDNN_TYPE_FLOAT, 1.0F).set(form.beta, CUDNN_TYPE_FLOAT, 0.0F);
    }
    operations_.push_back(operation.finalize());
    return result;
  }

  Descriptor apply(cudnnPointwiseMode_t mode, const Descriptor& x,
                   const std::optional<Descriptor>& other) {
    Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, working_type());
    Descriptor result = next_result();
    Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.finalize())
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result);
    if (other) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *other);
    operations_.push_back(operation.finalize());
    return result;
  }

  const Call& call_;
  ConvProblem p_;
  Axes order_;
  int left_ = 0;  ///< operations after the one being added
  std::vector<Descriptor> operations_;
};

class ConvKernel final : public Kernel {
 public:
  ConvKernel(const Call& call, Descriptor plan, Context& context)
      : context_(context),
        plan_(std::move(plan)),
        workspace_bytes_(plan_.number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)) {
    const ConvProblem problem = ConvProblem::of(call).value();
    if (!needs_zero_bias(problem.epilogue)) return;
    const int64_t bytes = call.outputs[0].shape[1] * size_of(zero_bias_type(problem));
    zeros_ = context.allocate(bytes);
    NETLAP_CU(cuMemsetD8Async, device_pointer(zeros_.get()), 0, bytes, context.stream());
  }

  ~ConvKernel() override {
    const Context::Use use(context_);  // a plan that was compiled at run time unloads its module
    const Descriptor released = std::move(plan_);
  }

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  void launch(const KernelArgs& args) override {
    Shape ids = all_axes(std::ssize(args.inputs));
    std::vector<void*> addresses = args.inputs;
    ids.push_back(kResult);
    addresses.push_back(args.outputs[0]);
    if (zeros_) {
      ids.push_back(kZeroBias);
      addresses.push_back(zeros_.get());
    }
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::ssize(addresses),
             static_cast<const void*>(addresses.data()))
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, args.workspace)
        .finalize();
    NETLAP_CUDNN(cudnnBackendExecute, context_.cudnn(), plan_.get(), pack.get());
  }

 private:
  Context& context_;
  Descriptor plan_;
  int64_t workspace_bytes_;
  Memory zeros_;
};

/// Whether it keeps the precision that was asked for, and has no known fault.
bool is_trusted(const Call& call, const CudnnConfig& config, const Context& context) {
  if (needs(Workaround::SkipEngine, context.installation(), call, config.engine)) return false;
  const bool is_tf32 = call.multiplied_type() == DType::F32 && config.tensor_cores;
  return !config.narrows && (!is_tf32 || call.allow_tf32);
}

/// cuDNN has nothing for U8, and only slow engines for other channel counts or for groups.
bool takes_quantized(const ConvProblem& p) {
  return p.is_quantized() && p.types.a == p.types.b &&
         (p.types.a == DType::I8 || p.types.a == DType::F8E4M3) && p.types.result != DType::U8 &&
         p.groups == 1 && p.w.shape[0] % 16 == 0 && p.w.shape[1] % 16 == 0;
}

Engine engine_of(const Call& call, const CudnnEngines& all, const CudnnConfig& config,
                 Context& context) {
  return {.name = config.name(),
          .instantiate =
              [=, &context] {
                const Context::Use use(context);
                return std::make_shared<ConvKernel>(call, all.plan(config), context);
              },
          .tensor_cores = config.tensor_cores,
          .deterministic = config.deterministic,
          .slow_to_build = config.compiles_at_run_time,
          .compiles_in_each_process = config.compiles_at_run_time};
}

}  // namespace

std::vector<Descriptor> conv_operations(const Call& call) { return ConvGraph(call).operations(); }

std::optional<Engine> find_conv_engine(const Call& call, Context& context,
                                       const std::string& name) {
  if (!ConvProblem::of(call) || !name.starts_with("cudnn")) return std::nullopt;
  const CudnnEngines all(conv_operations(call), {context.cudnn()});
  const std::optional<CudnnConfig> config = all.named(name);
  if (!config || !is_trusted(call, *config, context)) return std::nullopt;
  return engine_of(call, all, *config, context);
}

void offer_cudnn_conv(const Call& call, Context& context, std::vector<Engine>& engines) {
  const std::optional<ConvProblem> problem = ConvProblem::of(call);
  if (!problem || !(problem->is_unscaled_float() || takes_quantized(*problem))) return;
  const CudnnTarget target{context.cudnn()};
  std::optional<CudnnEngines> all;
  try {
    all.emplace(conv_operations(call), target);
  } catch (const DeviceError&) {
    return;  // cuDNN cannot express it, which leaves it to the plain kernel
  }
  for (const CudnnConfig& config : all->proposed()) {
    if (is_trusted(call, config, context))
      engines.push_back(engine_of(call, *all, config, context));
  }
}

}  // namespace netlap::cuda
