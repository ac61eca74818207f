// AVX-512: its parts F, BW, DQ and VL.
#include "simd/families/avx512.h"

namespace gt::simd {

GT_DECLARE_FAMILY(avx512)
constexpr Isa gt_family_avx512 =
    with_int16<Avx512>(widening_family<Avx512>("avx512", feature::kAvx512));

}  // namespace gt::simd
