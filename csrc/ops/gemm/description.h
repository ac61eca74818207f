// The matrix multiply, whose problem is a Gemm.
#pragma once

#include "common/operator.h"

namespace gt {

const Operator& gemm_operator();

}  // namespace gt
