// NEON with BF16. Armv8.6 made it mandatory together with i8mm, and this family needs both.
#include "simd/families/neon.h"

GT_DECLARE_FAMILY(neoni8mm)

namespace gt::simd {
namespace {

struct NeonBf16 : Neon {
  GT_INLINE static void multiply_add_pairs(Floats& sum, Words a, Words b) {
    sum = vbfdotq_f32(sum, bits_as<bfloat16x8_t>(a), bits_as<bfloat16x8_t>(b));
  }

  template <class A>
  GT_INLINE static void multiply_add_mmla(Floats& sums, Words a, Words b) {
    sums = vbfmmlaq_f32(sums, bits_as<bfloat16x8_t>(a), bits_as<bfloat16x8_t>(b));
  }
};

}  // namespace

GT_DECLARE_FAMILY(neonbf16)
constexpr Isa gt_family_neonbf16 =
    family_extending(gt_family_neoni8mm, "neonbf16",
                     feature::kNeon | feature::kArmDot | feature::kArmI8mm | feature::kArmBf16,
                     kInPairs<NeonBf16, Mmla<Pairs<NeonBf16>>>, &kPairSteps<NeonBf16>);

}  // namespace gt::simd
