// AVX-512 with VNNI, for integers.
#include "simd/families/avx512.h"
#include "simd/vectors/vnni.h"

GT_DECLARE_FAMILY(avx512)

namespace gt::simd {
namespace {

constexpr auto kKernels = kInQuads<WithVnni<Avx512>> + kWideInQuads<WithVnni<Avx512>>;

}  // namespace

GT_DECLARE_FAMILY(avx512vnni)
constexpr Isa gt_family_avx512vnni = with_int16<WithVnni<Avx512>>(family_extending(
    gt_family_avx512, "avx512vnni", feature::kAvx512 | feature::kAvx512Vnni, kKernels));

}  // namespace gt::simd
