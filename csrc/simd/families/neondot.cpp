// NEON with the dot product of bytes, for integers.
#include "simd/families/neondot.h"

GT_DECLARE_FAMILY(neon)

namespace gt::simd {

GT_DECLARE_FAMILY(neondot)
constexpr Isa gt_family_neondot = family_extending(
    gt_family_neon, "neondot", feature::kNeon | feature::kArmDot, kInQuads<NeonDot>);

}  // namespace gt::simd
