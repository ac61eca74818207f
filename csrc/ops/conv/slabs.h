// A convolution that `is_multiply`. Each thread copies the patches of a few pixels at a
// time, a *slab*, and multiplies them by the weight where that lies. A pointwise one copies
// nothing.
#pragma once

#include <optional>
#include <string>

#include "common/scratch.h"
#include "ops/conv/problem.h"
#include "ops/gemm/int16/plan.h"
#include "ops/gemm/multiply.h"

namespace gt::conv {

struct Plan {
  int pixels = 256;  // the most in a slab
  // For each slab. With Split::n threads share the output's channels first, and otherwise its
  // pixels.
  gt::Plan multiply;
};

// The same in 16-bit integers, for precision="high".
struct Int16Plan {
  int pixels = 256;
  int16::Plan multiply;
};

std::string name_of(const Int16Plan& plan);
std::optional<Int16Plan> int16_plan_named(const std::string& name);
std::string name_of(const Plan& plan);
std::optional<Plan> plan_named(const std::string& name);

// The whole call as one multiply, if the input is already a matrix of its patches.
std::optional<Gemm> as_pointwise(const Conv& call);

// The multiply that one thread does for its first slab, without the address of a.
Gemm first_slab(const Plan& plan, const Conv& call, int threads);

void convolve(const Isa& isa, const Plan& plan, const Conv& call, int threads, Scratch& scratch);
void convolve(const Isa& isa, const Int16Plan& plan, const Conv& call, int threads,
              Scratch& scratch);

// So that the output's rows are contiguous.
inline Gemm by_rows(const Gemm& gemm) { return gemm.d.col == 1 ? gemm : gemm.swapped(); }

}  // namespace gt::conv
