// Our own convolution as a backend.
#pragma once

#include "common/backend.h"

namespace gt {

std::unique_ptr<Backend> conv_backend();

}  // namespace gt
