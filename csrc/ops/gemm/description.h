// The matrix multiply, whose problem is a Gemm.
#pragma once

#include "common/operator.h"
#include "ops/gemm/problem.h"

namespace gt {

const Operator& gemm_operator();
std::unique_ptr<Backend> gemm_backend();
std::unique_ptr<Reference> integer_reference(const Gemm& gemm);

}  // namespace gt
