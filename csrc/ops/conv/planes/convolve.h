// A whole call on planes: its one pass or, going backward, those of the gradients that are wanted.
#pragma once

#include <vector>

#include "common/scratch.h"
#include "ops/conv/planes/plan.h"
#include "ops/conv/problem.h"
#include "simd/isa.h"

namespace gt::conv {

// It must not be in float64. Throws NotFinite.
void convolve(const Isa& isa, const PlanesPlan& plan, const Conv& call, int threads,
              Scratch& scratch);

// The likeliest first.
std::vector<PlanesPlan> planes_plans_for(const Isa& isa, const Conv& call);

}  // namespace gt::conv
