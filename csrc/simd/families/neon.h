// NEON, which every 64-bit Arm processor has. The families that extend it share its vectors.
#pragma once

#include <arm_neon.h>

#include "simd/records.h"

namespace gt::simd {
namespace {

struct Neon : Vectors<16> {
  static constexpr int kRegisters = 32;

  static constexpr bool kFuses = true;

  GT_INLINE static Floats fused(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
  GT_INLINE static Doubles fused(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }
  template <class V>
  GT_INLINE static void multiply_add(V& sum, V a, V b) {
    sum = fused(a, b, sum);
  }

  GT_INLINE static void multiply_add_loaded(Floats& sum, Floats a, const float* b) {
    sum = fused(a, read<Floats>(b), sum);
  }

  using Vectors::load;
  using Vectors::store;

  GT_INLINE static Floats load(const Float16* from) {
    return vcvt_f32_f16(read<float16x4_t>(from));
  }
  GT_INLINE static void store(Float16* to, Floats value) { write(to, vcvt_f16_f32(value)); }

  GT_INLINE static void multiply_add_shorts(Words& sum, Words a, Words b) {
    const auto x = bits_as<int16x8_t>(a);
    const auto y = bits_as<int16x8_t>(b);
    sum += bits_as<Words>(
        vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
  }
};

}  // namespace

}  // namespace gt::simd
