// What the compiler makes of generic vectors with no flags: SSE2 on x86-64. It serves only
// processors that have no better family.
#include "simd/records.h"

namespace gt::simd {
namespace {

struct Baseline : Vectors<16> {
  static constexpr int kRegisters = 16;
  static constexpr int kUnroll = 1;
};

}  // namespace

GT_DECLARE_FAMILY(baseline)
constexpr Isa gt_family_baseline = widening_family<Baseline>("baseline", 0);

}  // namespace gt::simd
