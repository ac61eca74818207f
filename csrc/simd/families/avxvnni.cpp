// AVX2 with VNNI, for integers.
#include "simd/families/avx2.h"
#include "simd/vectors/vnni.h"

GT_DECLARE_FAMILY(avx2)

namespace gt::simd {

GT_DECLARE_FAMILY(avxvnni)
constexpr Isa gt_family_avxvnni = with_int16<WithVnni<Avx2>>(family_extending(
    gt_family_avx2, "avxvnni", feature::kAvx2 | feature::kAvxVnni, kInQuads<WithVnni<Avx2>>));

}  // namespace gt::simd
