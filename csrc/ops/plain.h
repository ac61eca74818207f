// The plain kernel, which stands in for PyTorch's own where a problem is reproducible. It chooses a
// plan by a fixed rule, and gives the same bits as any other plan.
#pragma once

#include "common/scratch.h"
#include "simd/isa.h"

namespace gt {

// False if attention has given up: see attention::forward.
bool run_plainly(const Isa& isa, const Problem& problem, int threads, Scratch& scratch);

}  // namespace gt
