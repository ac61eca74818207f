// A whole multiply in 16-bit integers: cut it into tasks, pack what they share, and run them.
#pragma once

#include "common/scratch.h"
#include "ops/gemm/int16/plan.h"
#include "ops/gemm/problem.h"
#include "simd/isa.h"

namespace gt::int16 {

// Whether the problem has asked for this arithmetic, and the family has it for those types.
bool can_multiply(const Isa& isa, const Gemm& gemm);

// Which operand is best shared, and the tasks that go with it. The likeliest comes first.
std::vector<Plan> plans_for(const Gemm& gemm);
// Whether the crossed tile is likelier to win on this processor than the plain one.
bool crosses_first();

// Over our float32 kernels. A rough figure, which only ranks candidates and gives advice.
double expected_gain(const Isa& isa, const Gemm& gemm);

void multiply(const Isa& isa, const Plan& plan, const Gemm& gemm, int threads, Scratch& scratch);

}  // namespace gt::int16
