// Our own convolution, in kernels/conv.
#pragma once

#include "backends/backend.h"

namespace gt {

std::unique_ptr<Backend> conv_backend();

}  // namespace gt
