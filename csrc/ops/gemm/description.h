// The matrix multiply, whose problem is a Gemm.
#pragma once

#include "common/operator.h"
#include "ops/gemm/problem.h"

namespace gt {

const Operator& gemm_operator();
std::unique_ptr<Backend> gemm_backend();
std::unique_ptr<Backend> int16_backend();
std::unique_ptr<Reference> integer_reference(const Gemm& gemm);

// Places in the output, by batch, row and column, and the spot at one of them.
std::vector<Spots::Place> places_in(const Gemm& gemm, Spots& spots);
void add_spot(const Gemm& gemm, const Spots::Place& place, Spots& spots);

}  // namespace gt
