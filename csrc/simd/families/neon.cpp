// NEON, which every 64-bit Arm processor has.
#include "simd/families/neon.h"

namespace gt::simd {

GT_DECLARE_FAMILY(neon)
constexpr Isa gt_family_neon = widening_family<Neon>("neon", feature::kNeon);

}  // namespace gt::simd
