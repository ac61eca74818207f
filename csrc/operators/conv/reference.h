// A convolution's reference: that of a multiply, on all of its patches written out.
#pragma once

#include "conv.h"
#include "operators/operator.h"

namespace gt {

std::unique_ptr<Reference> conv_reference(const Conv& call);

}  // namespace gt
