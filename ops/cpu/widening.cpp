#include "ops/cpu/widening.h"

#include "ops/cpu/lanes.h"
#include "ops/cpu/matrix.h"
#include "runtime/base/thread_pool.h"

namespace netlap::cpu {
namespace {

bool is_narrow(const View& view) { return is_float(view.dtype) && size_of(view.dtype) < 4; }

/// An 8-bit or 16-bit operand and its F32 copy.
struct Conversion {
  size_t operand = 0;
  DType dtype = DType::F16;
  Walk elements;      ///< of the original, in the copy's order
  int64_t start = 0;  ///< of the copy in the workspace, in bytes

  /// Calls `convert(original, tile, copy)` on pieces that cover both, and returns the copy.
  template <class Convert>
  void* for_each_piece(void* original, void* workspace, Convert convert) const {
    auto* copy = reinterpret_cast<float*>(static_cast<std::byte*>(workspace) + start);
    parallel_for(elements.size(), 16384, [&](int64_t begin, int64_t end) {
      elements.for_each_run({begin, end - begin}, [&](int64_t offset, int64_t at, int64_t length) {
        convert(static_cast<std::byte*>(original) + offset * size_of(dtype),
                Tile{1, length, 0, elements.run_stride()}, copy + begin + at);
      });
    });
    return copy;
  }
};

class WideningKernel final : public Kernel {
 public:
  WideningKernel(Call call, const MakeKernel& make)
      : inputs_(widen(call.inputs)), outputs_(widen(call.outputs)) {
    call.constant.clear();
    inner_ = make(call);
  }

  int64_t workspace_bytes() const override { return bytes_ + inner_->workspace_bytes(); }

  void launch(const KernelArgs& args) override {
    auto* workspace = static_cast<std::byte*>(args.workspace);
    KernelArgs wide = args;
    wide.workspace = workspace + bytes_;
    for (const Conversion& c : inputs_) {
      wide.inputs[c.operand] = c.for_each_piece(args.inputs[c.operand], workspace, loader(c.dtype));
    }
    for (const Conversion& c : outputs_) wide.outputs[c.operand] = workspace + c.start;
    inner_->launch(wide);
    for (const Conversion& c : outputs_) {
      c.for_each_piece(args.outputs[c.operand], workspace,
                       [&](void* original, const Tile& tile, const void* copy) {
                         storer(c.dtype)(copy, tile, original);
                       });
    }
  }

 private:
  std::vector<Conversion> widen(std::vector<View>& views) {
    std::vector<Conversion> conversions;
    for (size_t i = 0; i < views.size(); ++i) {
      View& view = views[i];
      if (!is_narrow(view)) continue;
      Conversion& conversion = conversions.emplace_back(Conversion{i, view.dtype, {}, bytes_});
      const Axes order = view.order();
      for (const int64_t axis : order)
        conversion.elements.add(view.shape[axis], view.strides[axis]);
      view = View::dense({DType::F32, view.shape}, order);
      bytes_ += round_up(view.type().bytes(), kBufferAlignment);
    }
    return conversions;
  }

  int64_t bytes_ = 0;
  std::vector<Conversion> inputs_;
  std::vector<Conversion> outputs_;
  std::shared_ptr<Kernel> inner_;
};

}  // namespace

std::shared_ptr<Kernel> widening(const Call& call, const MakeKernel& make) {
  if (std::ranges::none_of(call.inputs, is_narrow) &&
      std::ranges::none_of(call.outputs, is_narrow)) {
    return make(call);
  }
  return std::make_shared<WideningKernel>(call, make);
}

}  // namespace netlap::cpu
