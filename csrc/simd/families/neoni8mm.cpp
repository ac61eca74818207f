// NEON with the matrix instructions for bytes. Few rows keep the dot product.
#include "simd/families/neondot.h"

GT_DECLARE_FAMILY(neondot)

namespace gt::simd {
namespace {

struct NeonI8mm : NeonDot {
  template <class A>
  GT_INLINE static void multiply_add_mmla(Words& sums, Words a, Words b) {
    if constexpr (std::is_signed_v<A>) {
      sums = bits_as<Words>(
          vmmlaq_s32(bits_as<int32x4_t>(sums), bits_as<int8x16_t>(a), bits_as<int8x16_t>(b)));
    } else {
      sums = vmmlaq_u32(sums, bits_as<uint8x16_t>(a), bits_as<uint8x16_t>(b));
    }
  }
};

template <class A>
constexpr auto kOfType = kPacked<Mmla<Quads<NeonI8mm, A>>, A, std::int8_t>;
constexpr auto kKernels = kOfType<std::int8_t> + kOfType<std::uint8_t>;

}  // namespace

GT_DECLARE_FAMILY(neoni8mm)
constexpr Isa gt_family_neoni8mm = family_extending(
    gt_family_neondot, "neoni8mm", feature::kNeon | feature::kArmDot | feature::kArmI8mm, kKernels);

}  // namespace gt::simd
