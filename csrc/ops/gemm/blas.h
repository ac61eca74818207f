// A BLAS library as a backend. Operands that it can take go to it as they are; 16-bit types and
// other layouts are first copied to float32.
#pragma once

#include "common/backend.h"

namespace gt {

// The library is loaded when a candidate is first prepared, and stays loaded.
std::unique_ptr<Backend> blas_backend(const Library& library);

}  // namespace gt
