// The kernels for x86's dot instructions, on the narrowest vectors and with the instructions'
// software forms, so that any processor can run them.
#include "../software/simd/vectors/x86_dots.h"
#include "simd/records.h"

GT_DECLARE_FAMILY(baseline)

namespace gt::simd {
namespace {

struct Dots : Vectors<16> {
  static constexpr int kRegisters = 16;
  static constexpr int kUnroll = 1;
  static constexpr bool kMixesSigns = true;

  template <class A>
  GT_INLINE static void multiply_add_quads(Words& sum, Words a, Words b) {
    sum = std::is_signed_v<A> ? vpdpbusd(sum, b, a) : vpdpbusd(sum, a, b);
  }
  GT_INLINE static void multiply_add_pairs(Floats& sum, Words a, Words b) {
    sum = vdpbf16ps(sum, a, b);
  }
};

constexpr auto kKernels = kInQuads<Dots> + kInPairs<Dots> + kWideInQuads<Dots> + kWideInPairs<Dots>;

}  // namespace

GT_DECLARE_FAMILY(dots)
constexpr Isa gt_family_dots =
    family_extending(gt_family_baseline, "dots", 0, kKernels, &kPairSteps<Dots>);

}  // namespace gt::simd
