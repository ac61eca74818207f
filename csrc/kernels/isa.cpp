#include "kernels/isa.h"

#include "kernels/blocks.h"

// GT_FAMILIES(each) is each(name) for the families that are built, in the order of families.txt.
#include "families.h"

GT_FAMILIES(GT_DECLARE_FAMILY)

namespace gt {

const MicroKernel* Isa::find(const Gemm& gemm, const Plan& plan) const {
  const bool in_ordered_pairs = plan.pairs && gemm.keeps_order();
  for (const MicroKernel* each = kernels; each != kernels + kernel_count; ++each) {
    if (each->operand == gemm.dtype && each->method == plan.method && each->width == plan.width &&
        each->weights == gemm.weights && each->pairs == plan.pairs &&
        (each->keeps_order != nullptr) == in_ordered_pairs) {
      return each;
    }
  }
  return extends != nullptr ? extends->find(gemm, plan) : nullptr;
}

const MicroKernel& Isa::kernel(const Gemm& gemm, Plan plan) const {
  if (gemm.keeps_order()) {
    if (reads_along_k(plan.method)) plan.method = Method::turned;
    if (plan.method == Method::turned) plan.width = kTurnedWidth;
  } else if (plan.method == Method::turned) {
    plan.method = Method::dot;
  }
  if (const MicroKernel* found = find(gemm, plan)) return *found;
  plan.pairs = false;
  if (const MicroKernel* found = find(gemm, plan)) return *found;
  plan.width = plan.method == Method::quad ? kQuadWidth : kCommonWidth;
  if (const MicroKernel* found = find(gemm, plan)) return *found;
  plan.method = Method::packed;
  plan.width = kCommonWidth;
  return *find(gemm, plan);
}

const attention::Steps& Isa::attention_steps() const {
  return attention != nullptr ? *attention : extends->attention_steps();
}

void Isa::widen(DType dtype, const View& from, Index rows, Index cols, void* to,
                Index stride) const {
  if (extends != nullptr) return extends->widen(dtype, from, rows, cols, to, stride);
  conversions[static_cast<int>(dtype)].widen({from.data, from.row, from.col}, rows, cols, to,
                                             stride);
}

void Isa::finish(const Gemm& gemm, const void* sums, Index stride) const {
  if (extends != nullptr) return extends->finish(gemm, sums, stride);
  conversions[static_cast<int>(gemm.dtype)].finish(target_of(gemm), sums, stride, gemm.m, gemm.n);
}

const std::vector<const Isa*>& usable_isas() {
  static const auto usable = [] {
    std::vector<const Isa*> isas;
#define GT_ADDRESS(name) &gt_family_##name,
    for (const Isa* isa : {GT_FAMILIES(GT_ADDRESS)}) {
      if ((isa->needs & ~processor_features()) == 0) isas.push_back(isa);
    }
    return isas;
  }();
  return usable;
}

const Isa& best_isa() { return *usable_isas().front(); }

}  // namespace gt
