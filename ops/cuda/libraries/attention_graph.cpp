#include "ops/cuda/libraries/attention_graph.h"

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <set>

#include "ops/cuda/driver/context.h"
#include "ops/primitives/attention.h"
#include "runtime/base/text.h"
#include "runtime/tensor/dtype_codes.h"

void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace netlap::cuda {
namespace {

namespace fe = cudnn_frontend;
using FeTensor = std::shared_ptr<fe::graph::Tensor_attributes>;

void expect(fe::error_t status, std::string_view doing) {
  if (status.is_bad()) fail_device("cuDNN failed to {} attention: {}", doing, status.get_message());
}

fe::DataType_t type_of(DType dtype) {
  static const DTypeCodes<fe::DataType_t> codes{"cuDNN's attention",
                                                {{DType::F16, fe::DataType_t::HALF},
                                                 {DType::BF16, fe::DataType_t::BFLOAT16},
                                                 {DType::F32, fe::DataType_t::FLOAT}}};
  return codes.code_of(dtype);
}

/// Operands are numbered from 1: the call's inputs, then its outputs.
void describe(fe::graph::Tensor_attributes& tensor, const View& view, size_t operand) {
  // cuDNN judges a layout also by the strides of its axes of size 1.
  Shape strides = view.strides;
  for (int64_t axis = 3, extent = 1; axis >= 0; --axis) {
    if (view.shape[axis] == 1) strides[axis] = extent;
    extent = std::max(extent, strides[axis] * view.shape[axis]);
  }
  tensor.set_dim(view.shape).set_stride(strides).set_data_type(type_of(view.dtype));
  tensor.set_uid(static_cast<int64_t>(operand) + 1);
}

template <class Attributes>
Attributes attributes_of(const Attention& op, const std::vector<FeTensor>& inputs) {
  Attributes attributes;
  attributes.set_attn_scale(static_cast<float>(op.scale)).set_causal_mask(op.causal);
  if (op.biased) attributes.set_bias(inputs[3]);
  return attributes;
}

// The identifiers of the two tensors of Workaround::ExplicitLengths.
constexpr int64_t kQueryLengths = 100;
constexpr int64_t kKeyLengths = 101;

FeTensor add_lengths(fe::graph::Graph& graph, int64_t batch, int64_t id) {
  return graph.tensor(fe::graph::Tensor_attributes()
                          .set_dim({batch, 1, 1, 1})
                          .set_stride({1, 1, 1, 1})
                          .set_data_type(fe::DataType_t::INT32)
                          .set_uid(id));
}

/// The number of rows of a [B, H, rows, size] operand, once for each of the batch.
Memory full_lengths(Context& context, const View& operand) {
  const int64_t batch = operand.shape[0];
  Memory memory = context.allocate(batch * size_of(DType::I32));
  NETLAP_CU(cuMemsetD32Async, device_pointer(memory.get()), operand.shape[2], batch,
            context.stream());
  return memory;
}

void add_attention(fe::graph::Graph& graph, const Call& call, bool deterministic,
                   bool with_lengths) {
  std::vector<FeTensor> in;
  for (View view : call.inputs) {
    // cuDNN wants a row of the bias for each query, but their stride may be 0.
    if (plain_attention_of(call)->biased && in.size() == Attention::kBiasInput) {
      view.shape[2] = call.inputs[0].shape[2];
    }
    fe::graph::Tensor_attributes tensor;
    describe(tensor, view, in.size());
    in.push_back(graph.tensor(tensor));
  }
  std::vector<FeTensor> out;
  if (const auto* op = call.op.as<Attention>()) {
    auto attributes = attributes_of<fe::graph::SDPA_attributes>(*op, in);
    const auto [y, statistics] =
        graph.sdpa(in[0], in[1], in[2], attributes.set_generate_stats(op->with_statistics));
    out = {y, statistics};
  } else {
    const Attention& forward = call.op.as<AttentionGrad>()->attention;
    const size_t y = forward.input_count();
    auto attributes = attributes_of<fe::graph::SDPA_backward_attributes>(forward, in);
    if (with_lengths) {
      const int64_t batch = call.inputs[0].shape[0];
      attributes.set_padding_mask(true)
          .set_seq_len_q(add_lengths(graph, batch, kQueryLengths))
          .set_seq_len_kv(add_lengths(graph, batch, kKeyLengths));
    }
    const auto [dq, dk, dv] =
        graph.sdpa_backward(in[0], in[1], in[2], in[y], in[y + 2], in[y + 1],
                            attributes.set_deterministic_algorithm(deterministic));
    out = {dq, dk, dv};
  }
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    describe(out[i]->set_output(true), call.outputs[i], in.size() + i);
  }
}

/// False if cuDNN has no engine for the graph.
bool find_plans(fe::graph::Graph& graph, cudnnHandle_t handle) {
  return graph.validate().is_good() && graph.build_operation_graph(handle).is_good() &&
         graph.create_execution_plans({fe::HeurMode_t::A}).is_good() &&
         graph.check_support().is_good();
}

}  // namespace

struct AttentionGraph::State {
  Context* context = nullptr;
  cudnnHandle_t handle = nullptr;
  fe::graph::Graph graph;
  std::vector<std::string> plans;
  std::set<size_t> built;
  Memory query_lengths;
  Memory key_lengths;
};

AttentionGraph::AttentionGraph(const Call& call, Context& context, bool deterministic)
    : state_(std::make_unique<State>()) {
  // cudnn-frontend opens this one by name alone, so it must have been found before.
  static const Library runtime("libcudart.so.13", "the CUDA 13 runtime");
  fe::cudnn_dlhandle = Library::cudnn().handle();
  const Context::Use use(context);
  state_->context = &context;
  state_->handle = context.cudnn();
  fe::graph::Graph& graph = state_->graph;
  graph.set_io_data_type(type_of(call.inputs[0].dtype))
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT)
      .set_sm_version(context.info().compute_capability);
  const bool with_lengths = needs(Workaround::ExplicitLengths, context.installation(), call);
  add_attention(graph, call, deterministic, with_lengths);
  if (!find_plans(graph, state_->handle)) return;
  if (with_lengths) {
    state_->query_lengths = full_lengths(context, call.inputs[0]);
    state_->key_lengths = full_lengths(context, call.inputs[1]);
  }
  for (int64_t i = 0; i < graph.get_execution_plan_count(); ++i) {
    expect(graph.get_plan_name_at_index(i, state_->plans.emplace_back()), "name a plan for");
  }
}

AttentionGraph::~AttentionGraph() {
  const Context::Use use(*state_->context);  // the plans unload their modules
  state_.reset();
}

const std::vector<std::string>& AttentionGraph::plans() const { return state_->plans; }

int64_t AttentionGraph::build(size_t plan) {
  const Context::Use use(*state_->context);
  const auto index = static_cast<int64_t>(plan);
  if (!state_->built.contains(plan)) expect(state_->graph.build_plan_at_index(index), "compile");
  state_->built.insert(plan);
  int64_t bytes = 0;
  expect(state_->graph.get_workspace_size_plan_at_index(index, bytes), "size the workspace of");
  return bytes;
}

void AttentionGraph::launch(size_t plan, const KernelArgs& args) const {
  std::unordered_map<int64_t, void*> addresses;
  for (void* address : args.inputs) addresses.emplace(addresses.size() + 1, address);
  for (void* address : args.outputs) addresses.emplace(addresses.size() + 1, address);
  if (state_->key_lengths) {
    addresses[kQueryLengths] = state_->query_lengths.get();
    addresses[kKeyLengths] = state_->key_lengths.get();
  }
  expect(state_->graph.execute_plan_at_index(state_->handle, addresses, args.workspace,
                                             static_cast<int64_t>(plan)),
         "run");
}

}  // namespace netlap::cuda
