// Which plans of the built-in kernels to try. A rough count of cycles orders them and leaves out
// the hopeless; it decides nothing else, since only measurement picks a winner.
#pragma once

#include <vector>

#include "ops/gemm/multiply.h"

namespace gt {

// Best guess first. `exhaustive` keeps those that the estimate would leave out.
std::vector<Plan> plans_for(const Isa& isa, const Gemm& gemm, int threads, bool exhaustive);

}  // namespace gt
