#include "simd/isa.h"

// GT_FAMILIES(each) is each(name) for the families that are built, in the order of families.txt.
#include "families.h"

GT_FAMILIES(GT_DECLARE_FAMILY)

namespace gt {

const attention::Steps& Isa::attention_steps() const {
  return attention != nullptr ? *attention : extends->attention_steps();
}

const conv::Steps& Isa::conv_steps() const {
  return convolution != nullptr ? *convolution : extends->conv_steps();
}

const int16::Kernel* Isa::int16_kernel(bool crossed) const {
  if (int16_kernels != nullptr) return int16_kernels + (crossed ? 1 : 0);
  return extends != nullptr ? extends->int16_kernel(crossed) : nullptr;
}

const Conversions& Isa::conversions_for(DType dtype) const {
  return extends != nullptr ? extends->conversions_for(dtype)
                            : conversions[static_cast<int>(dtype)];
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
