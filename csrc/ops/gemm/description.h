// The matrix multiply, whose problem is a Gemm.
#pragma once

#include "common/operator.h"
#include "ops/gemm/problem.h"

namespace gt {

const Operator& gemm_operator();
std::unique_ptr<Backend> gemm_backend();
std::unique_ptr<Backend> int16_backend();
std::unique_ptr<Reference> integer_reference(const Gemm& gemm);

// At a place in the output, by batch, row and column.
void add_spot(const Gemm& gemm, const Spots::Place& place, Spots& spots, double more_error = 0);

}  // namespace gt
