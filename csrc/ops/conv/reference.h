// A convolution's reference: that of a multiply, on all of its patches written out.
#pragma once

#include "common/operator.h"
#include "ops/conv/problem.h"

namespace gt {

std::unique_ptr<Reference> conv_reference(const Conv& call);

}  // namespace gt
