// A BLAS library as a candidate. Operands that it can take go to it as they are; 16-bit types and
// other layouts are first copied to float32.
#pragma once

#include "backends/kernel.h"

namespace gt {

// With `swap`, the library computes the transposed product. It stays loaded for good.
std::unique_ptr<Kernel> load_blas(const Library& library, bool swap);

}  // namespace gt
