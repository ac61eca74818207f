// AVX-512's vectors and tile shapes, built from whatever instructions the compiler has.
#include <cmath>

#include "simd/records.h"

namespace gt::simd {
namespace {

struct Wide : Vectors<64> {
  static constexpr int kRegisters = 32;
  static constexpr bool kFuses = true;

  template <class V>
  static V fused(V a, V b, V c) {
    for (int i = 0; i < kCount<V>; ++i) c[i] = std::fma(a[i], b[i], c[i]);
    return c;
  }
  template <class V>
  static void multiply_add(V& sum, V a, V b) {
    sum = fused(a, b, sum);
  }
  static void multiply_add_loaded(Floats& sum, Floats a, const float* b) {
    sum = fused(a, load(b), sum);
  }
};

}  // namespace

GT_DECLARE_FAMILY(wide)
constexpr Isa gt_family_wide = with_int16<Wide>(widening_family<Wide>("wide", 0));

}  // namespace gt::simd
