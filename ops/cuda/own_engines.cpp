#include "ops/cuda/own_engines.h"

#include <algorithm>
#include <array>

#include "ops/cuda/codegen/own_kernel.h"
#include "ops/cuda/driver/context.h"
#include "ops/cuda/driver/nvrtc.h"
#include "runtime/base/hash.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap::cuda {

struct OwnEngines::Function {
  Owned<CUmodule> module;
  CUfunction handle = nullptr;
};

namespace {

/// The launch attributes are set on the loaded function, so they are part of its identity.
std::string key_of(const std::string& source, const Stage& stage) {
  return fmt::format("{} {} {}", digest(source), stage.shared_bytes, stage.cluster);
}

/// Failing here lets the next engine step in; failing at the launch would not.
void expect_cluster_fits(const Stage& stage, CUfunction function) {
  const auto blocks = static_cast<unsigned>(stage.cluster);
  CUlaunchAttribute size{CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  size.value.clusterDim = {blocks, 1, 1};
  const CUlaunchConfig config{blocks,
                              1,
                              1,
                              static_cast<unsigned>(stage.threads),
                              1,
                              1,
                              static_cast<unsigned>(stage.shared_bytes),
                              nullptr,
                              &size,
                              1};
  int clusters = 0;
  NETLAP_CU(cuOccupancyMaxActiveClusters, &clusters, function, &config);
  if (clusters == 0) fail_device("a cluster of {} such blocks does not fit this card", blocks);
}

CUtensorMap encode(const TensorMap& map, void* address) {
  if (size_of(map.view.dtype) != 2) fail_device("a tensor map takes only 16-bit elements");
  const std::vector<cuuint64_t> sizes(map.view.shape.rbegin(), map.view.shape.rend());
  std::vector<cuuint64_t> pitches(map.view.strides.rbegin() + 1, map.view.strides.rend());
  for (cuuint64_t& pitch : pitches)
    pitch = std::max<cuuint64_t>(2 * pitch, 16);  // 0 if the size is 1
  const std::vector<cuuint32_t> box(map.box.rbegin(), map.box.rend());
  const CUtensorMapSwizzle swizzle =
      box[0] == 64 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B;
  std::vector<cuuint32_t> steps(sizes.size(), 1);
  CUtensorMap encoded;
  if (const std::optional<TensorMap::Im2col>& im2col = map.im2col) {
    const std::vector<int> lower(im2col->lower_corner.rbegin(), im2col->lower_corner.rend());
    const std::vector<int> upper(im2col->upper_corner.rbegin(), im2col->upper_corner.rend());
    std::ranges::reverse_copy(im2col->strides, steps.begin() + 1);
    NETLAP_CU(cuTensorMapEncodeIm2col, &encoded, CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes.size(),
              address, sizes.data(), pitches.data(), lower.data(), upper.data(), box[0], box[1],
              steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return encoded;
  }
  NETLAP_CU(cuTensorMapEncodeTiled, &encoded, CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes.size(), address,
            sizes.data(), pitches.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return encoded;
}

class StagedKernel final : public Kernel {
 public:
  StagedKernel(Context& context, int64_t workspace_bytes)
      : context_(context), workspace_bytes_(workspace_bytes) {}

  void add(const Stage& stage, std::shared_ptr<OwnEngines::Function> function) {
    if (stage.blocks > INT32_MAX) fail_device("{} needs too many blocks", stage.name);
    launches_.insert(
        launches_.end(), stage.repeats,
        {std::move(function), static_cast<unsigned>(stage.blocks),
         static_cast<unsigned>(stage.threads), static_cast<unsigned>(stage.shared_bytes),
         static_cast<unsigned>(stage.cluster), stage.maps});
  }

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  void launch(const KernelArgs& args) override {
    std::vector<void*> addresses = args.inputs;
    addresses.insert(addresses.end(), args.outputs.begin(), args.outputs.end());
    addresses.insert(addresses.end(), {args.workspace, args.fault});
    for (const Launch& launch : launches_) {
      std::vector<CUtensorMap> maps;
      for (const TensorMap& map : launch.maps) maps.push_back(encode(map, addresses[map.operand]));
      std::array<void*, 2> parameters = {static_cast<void*>(addresses.data()), maps.data()};
      std::vector<CUlaunchAttribute> attributes;
      if (context_.target().features.dependent_launch) {
        attributes.push_back({CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION});
        attributes.back().value.programmaticStreamSerializationAllowed = 1;
      }
      if (launch.cluster > 1) {
        attributes.push_back({CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION});
        attributes.back().value.clusterDim = {launch.cluster, 1, 1};
      }
      const CUlaunchConfig config{launch.blocks,
                                  1,
                                  1,
                                  launch.threads,
                                  1,
                                  1,
                                  launch.shared_bytes,
                                  context_.stream(),
                                  attributes.data(),
                                  static_cast<unsigned>(attributes.size())};
      NETLAP_CU(cuLaunchKernelEx, &config, launch.function->handle, parameters.data(), nullptr);
    }
  }

 private:
  struct Launch {
    std::shared_ptr<OwnEngines::Function> function;
    unsigned blocks;
    unsigned threads;
    unsigned shared_bytes;
    unsigned cluster;
    std::vector<TensorMap> maps;
  };

  Context& context_;
  int64_t workspace_bytes_;
  std::vector<Launch> launches_;
};

}  // namespace

std::vector<Engine> OwnEngines::engines(const Call& call) {
  std::vector<Engine> engines;
  for (const OwnKernel& own : own_kernels(call, context_.target())) {
    engines.push_back(
        {.name = own.name,
         .instantiate = [=, this] { return instantiate(own.stages, own.workspace_bytes, call); },
         .tensor_cores = own.tensor_cores,
         .deterministic = own.deterministic,
         .plain = own.plain});
    if (const std::optional<Stage>& spots = own.spot_check) {
      engines.back().instantiate_spot_check = [=, this] { return instantiate({*spots}, 0, call); };
    }
  }
  return engines;
}

void OwnEngines::anticipate(std::span<const Call> calls) {
  std::erase_if(loaded_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<WorkAhead::Job> jobs;
  for (const Call& call : calls) {
    std::vector<Stage> stages;
    for (const OwnKernel& kernel : own_kernels(call, context_.target())) {
      // The tuner times all kernels but the plain one, whose spot check is their reference. An op
      // that is not tuned uses the first.
      const bool is_tuned = call.op.traits().tuned;
      if (is_tuned && kernel.spot_check) stages.push_back(*kernel.spot_check);
      if (is_tuned ? !kernel.plain : stages.empty()) {
        std::ranges::copy(kernel.stages, std::back_inserter(stages));
      }
    }
    for (const Stage& stage : stages) {
      std::string source = source_of(stage, call);
      const std::string key = key_of(source, stage);
      if (loaded_.contains(key)) continue;
      jobs.push_back({key, [source = std::move(source), &target = context_.target()] {
                        return compile_to_cubin(source, target);
                      }});
    }
  }
  if (jobs.size() > 8) progress("compiling kernels");
  anticipated_.reset();
  anticipated_ = std::make_unique<WorkAhead>(std::move(jobs));
}

std::shared_ptr<OwnEngines::Function> OwnEngines::load(const Stage& stage, const Call& call) {
  const std::string source = source_of(stage, call);
  const std::string key = key_of(source, stage);
  if (std::shared_ptr<Function> known = loaded_[key].lock()) return known;
  std::optional<std::string> cubin = anticipated_ ? anticipated_->result(key) : std::nullopt;
  if (!cubin) cubin = compile_to_cubin(source, context_.target());
  const Context::Use use(context_);
  CUmodule module = nullptr;
  NETLAP_CU(cuModuleLoadData, &module, cubin->data());
  auto function = std::make_shared<Function>();
  function->module = {module, [&context = context_](CUmodule loaded) {
                        const Context::Use again(context);
                        NETLAP_IMPORT(driver, cuModuleUnload)(loaded);
                      }};
  NETLAP_CU(cuModuleGetFunction, &function->handle, module, stage.name.c_str());
  if (stage.shared_bytes > 0) {
    NETLAP_CU(cuFuncSetAttribute, function->handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
              stage.shared_bytes);
  }
  if (stage.cluster > 8) {
    NETLAP_CU(cuFuncSetAttribute, function->handle,
              CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  }
  if (stage.cluster > 1) expect_cluster_fits(stage, function->handle);
  loaded_[key] = function;
  return function;
}

std::shared_ptr<Kernel> OwnEngines::instantiate(const std::vector<Stage>& stages,
                                                int64_t workspace_bytes, const Call& call) {
  auto kernel = std::make_shared<StagedKernel>(context_, workspace_bytes);
  for (const Stage& stage : stages) kernel->add(stage, load(stage, call));
  return kernel;
}

}  // namespace netlap::cuda
