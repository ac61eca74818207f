// The convolution, whose problem is a Conv.
#pragma once

#include "common/operator.h"
#include "ops/conv/problem.h"

namespace gt {

const Operator& conv_operator();
BackendList conv_backends();
std::unique_ptr<Reference> conv_reference(const Conv& call);
void add_conv_spots(const Conv& call, Spots& spots);

// Gives every tensor the strides that PyTorch would, from `input_last` and `weight_last`.
void lay_out(Conv& call);

}  // namespace gt
