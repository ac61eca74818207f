// A convolution with the built-in kernels. Each thread copies the patches of a few pixels at a
// time, a *slab*, and multiplies them by the weight where that lies. A pointwise one copies
// nothing.
#pragma once

#include <optional>
#include <string>

#include "common/scratch.h"
#include "ops/conv/problem.h"
#include "ops/gemm/multiply.h"

namespace gt::conv {

struct Plan {
  int pixels = 256;  // the most in a slab
  // For each slab. With Split::n threads share the output's channels first, and otherwise its
  // pixels.
  gt::Plan multiply;
};

std::string name_of(const Plan& plan);
std::optional<Plan> plan_named(const std::string& name);

// The whole call as one multiply, if the input is already a matrix of its patches.
std::optional<Gemm> as_pointwise(const Conv& call);

// The multiply that one thread does for its first slab, without the address of a.
Gemm first_slab(const Plan& plan, const Conv& call, int threads);

void convolve(const Isa& isa, const Plan& plan, const Conv& call, int threads, Scratch& scratch);

}  // namespace gt::conv
