// AVX2, with FMA and F16C.
#include "simd/families/avx2.h"

namespace gt::simd {

GT_DECLARE_FAMILY(avx2)
constexpr Isa gt_family_avx2 = with_int16<Avx2>(widening_family<Avx2>("avx2", feature::kAvx2));

}  // namespace gt::simd
