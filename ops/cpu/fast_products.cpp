// The kernel that carries out a ProductPlan: it pads, packs, and runs the products.
#include "ops/cpu/offers.h"
#include "ops/cpu/product_plan.h"
#include "ops/cpu/shared_weights.h"
#include "ops/cpu/widening.h"
#include "runtime/base/text.h"
#include "runtime/base/thread_pool.h"
#include "runtime/tensor/constant_memo.h"

namespace netlap::cpu {
namespace {

template <class T>
class ProductKernel final : public Kernel {
 public:
  ProductKernel(const Call& call, const ProductKernels<T>& kernels)
      : plan_(*plan_products(call)),
        b_(call.inputs[plan_.b_input]),
        output_count_(call.outputs[0].count()) {
    packs_once_ = plan_.keep_b_whole && call.is_constant(plan_.b_input);
    bool reread = false;
    for (const Product& product : plan_.products) {
      const auto multiplier = plan_.by_channel                             ? channel_multiplier<T>
                              : !packs_once_ && is_vector_product(product) ? vector_multiplier<T>
                                                                           : blocked_multiplier<T>;
      parts_.push_back(multiplier(product, kernels));
      const Matrix& b = product.b;
      packing_ +=
          fmt::format("{} {} {} {} {} {}{}{};", sizeof(T), kernels.lanes, kernels.vectors,
                      plan_.by_channel, b.offset, b.batch.text(), b.rows.text(), b.columns.text());
      packed_count_ += parts_.back()->packed_size();
      reread |= parts_.back()->rereads_b();
    }
    packs_each_launch_ = plan_.keep_b_whole && !packs_once_ && reread;
    if (plan_.padding) padded_count_ = round_up(plan_.padding->padded.count(), 64);
  }

  int64_t workspace_bytes() const override {
    return (padded_count_ + (packs_each_launch_ ? packed_count_ : 0)) * int64_t{sizeof(T)};
  }

  void prepare(const KernelArgs& args) override {
    if (!packs_once_) return;
    const auto* b = static_cast<const T*>(args.inputs[plan_.b_input]);
    const std::string content = ConstantMemo::digest(b + b_.first() - b_.offset,
                                                     (b_.end() - b_.first()) * int64_t{sizeof(T)});
    packed_ = shared_weights(packing_ + content, [&] {
      const Memory memory = allocate_host_memory(packed_count_ * int64_t{sizeof(T)});
      pack(b, reinterpret_cast<T*>(memory.get()));
      return memory;
    });
  }

  void launch(const KernelArgs& args) override {
    T* workspace = static_cast<T*>(args.workspace);
    const auto input = [&](size_t i) -> const T* {
      if (!plan_.padding || plan_.padding->input != i) return static_cast<const T*>(args.inputs[i]);
      copy_padded(*plan_.padding, static_cast<const T*>(args.inputs[i]), workspace);
      return workspace;
    };
    ProductOperands<T> operands{input(1 - plan_.b_input), input(plan_.b_input),
                                reinterpret_cast<const T*>(packed_.get())};
    if (plan_.epilogue.bias) operands.bias = input(Epilogue::bias_input());
    if (plan_.epilogue.residual) operands.residual = input(plan_.epilogue.residual_input());
    operands.c = static_cast<T*>(args.outputs[0]);
    if (packs_each_launch_) {
      pack(operands.b, workspace + padded_count_);
      operands.packed_b = workspace + padded_count_;
    }
    if (plan_.leaves_gaps) std::fill_n(operands.c, output_count_, T(0));
    for (const auto& part : parts_) {
      part->run(operands);
      if (operands.packed_b) operands.packed_b += part->packed_size();
    }
  }

 private:
  void pack(const T* b, T* packed) const {
    for (const auto& part : parts_) {
      part->pack(b, packed);
      packed += part->packed_size();
    }
  }

  ProductPlan plan_;
  View b_;
  std::string packing_;  ///< all but b's content that decides the packed bytes
  std::vector<std::unique_ptr<Multiplier<T>>> parts_;
  int64_t output_count_;
  int64_t padded_count_ = 0;
  int64_t packed_count_ = 0;
  bool packs_once_ = false;
  bool packs_each_launch_ = false;
  Memory packed_;
};

}  // namespace

void offer_fast_products(const Call& call, std::vector<Engine>& engines) {
  if (!plan_products(call)) return;
  const DType dtype = call.inputs[0].dtype;
  if (dtype == DType::U8 || dtype == DType::I8) offer_quantized_products(call, engines);
  if (!is_float(dtype) || is_8_bit_float(dtype)) return;
  for (const InstructionSet* set : instruction_sets()) {
    const auto make = [set](const Call& wide) -> std::shared_ptr<Kernel> {
      if (wide.outputs[0].dtype == DType::F32) {
        return std::make_shared<ProductKernel<float>>(wide, set->f32);
      }
      return std::make_shared<ProductKernel<double>>(wide, set->f64);
    };
    engines.push_back(
        {std::string("eigen-") + set->name, [call, make] { return widening(call, make); }});
  }
}

}  // namespace netlap::cpu
