// The reference of a multiply of integers, which allows no error at all.
//
// Each row's weighted sum is compared with a @ (b @ weights), in the arithmetic of 32 bits that
// wraps around. The weights are odd, so one wrong element always shows. Several cancel only by
// chance, and must do so under two sets of weights.
#pragma once

#include "common/operator.h"
#include "ops/gemm/problem.h"

namespace gt {

std::unique_ptr<Reference> integer_reference(const Gemm& gemm);

}  // namespace gt
