// NEON with the dot product of bytes. The families that extend it share its vectors.
#pragma once

#include "simd/families/neon.h"

namespace gt::simd {
namespace {

struct NeonDot : Neon {
  static constexpr bool kMixesSigns = false;

  template <class A>
  GT_INLINE static void multiply_add_quads(Words& sum, Words a, Words b) {
    if constexpr (std::is_signed_v<A>) {
      sum = bits_as<Words>(
          vdotq_s32(bits_as<int32x4_t>(sum), bits_as<int8x16_t>(a), bits_as<int8x16_t>(b)));
    } else {
      sum = vdotq_u32(sum, bits_as<uint8x16_t>(a), bits_as<uint8x16_t>(b));
    }
  }
};

}  // namespace
}  // namespace gt::simd
