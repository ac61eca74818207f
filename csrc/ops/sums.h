// Arithmetic that the references share.
#pragma once

#include <array>

#include "common/types.h"

namespace gt {

inline double dot(const double* a, const double* b, Index count) {
  std::array<double, 8> sums{};
  Index p = 0;
  for (; p + 8 <= count; p += 8) {
#pragma GCC unroll 8  // or the sums are kept in memory, and this is a quarter of verifying
    for (int lane = 0; lane < 8; ++lane) sums[lane] += a[p + lane] * b[p + lane];
  }
  double sum = 0;
  for (; p < count; ++p) sum += a[p] * b[p];
  for (const double part : sums) sum += part;
  return sum;
}

}  // namespace gt
