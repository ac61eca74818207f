// A rough count of the cycles that a plan takes. It only orders plans: measurement picks the
// winner.
#pragma once

#include <vector>

#include "ops/gemm/multiply.h"

namespace gt {

constexpr double kResident = 1 << 18;  // elements of b that stay in a core's cache

// `gemm` has been swapped, if the plan says so, and simplified. `threads` is torch's count.
double estimate(const MicroKernel& kernel, const Plan& plan, const Gemm& gemm, int threads);

// What a plan does, as counts that need no machine to run on.
struct Load {
  Index workers;
  std::vector<Index> multiply_adds{};  // of each part
  double packed_bytes = 0;             // that are written as blocks of a or b
  double read_bytes = 0;               // of a and b, or of their shared blocks
};
Load load_of(const Isa& isa, const Plan& plan, const Gemm& given, int threads);

}  // namespace gt
