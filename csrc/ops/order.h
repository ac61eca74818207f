// The order of a reproducible problem's sums, whatever the plan. docs/reference/reproducible.md
// states it for users. Any change here, or in how the kernels round, needs a new kOrderVersion and
// new digests in the operators' descriptions.
#pragma once

#include "common/types.h"

namespace gt {

constexpr int kOrderVersion = 1;

// A multiply's terms are summed in segments of this many, from the first on. Each segment is a
// chain of fused multiply-adds that starts from zero, and is then added to the total. A sum in two
// levels is most accurate with segments of about the square root of k; a 16-bit output hides the
// difference.
constexpr Index segment_of(DType dtype, Index k) {
  if (size_of(dtype) == 2) return 64;
  if (k <= 2048) return 32;
  return k <= 16384 ? 64 : 256;
}

// Attention takes the keys in blocks of this many, from the first on.
constexpr Index kKeysInOrder = 128;

}  // namespace gt
