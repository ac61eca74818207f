// AVX-512 with BF16. Every processor that has it also has VNNI.
#include "simd/families/avx512.h"
#include "simd/vectors/x86_dots.h"

GT_DECLARE_FAMILY(avx512vnni)

namespace gt::simd {
namespace {

struct Avx512Bf16 : Avx512 {
  GT_INLINE static void multiply_add_pairs(Floats& sum, Words a, Words b) {
    sum = vdpbf16ps(sum, a, b);
  }
};

constexpr auto kKernels =
    kInPairs<Avx512Bf16> + kWideInPairs<Avx512Bf16> + kInOrderedPairs<Avx512Bf16>;

}  // namespace

GT_DECLARE_FAMILY(avx512bf16)
constexpr Isa gt_family_avx512bf16 =
    family_extending(gt_family_avx512vnni, "avx512bf16",
                     feature::kAvx512 | feature::kAvx512Vnni | feature::kAvx512Bf16, kKernels,
                     &kPairSteps<Avx512Bf16>);

}  // namespace gt::simd
