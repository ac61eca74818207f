// Our own matrix multiplies as a backend. A candidate's name is its plan's.
#pragma once

#include "common/backend.h"

namespace gt {

std::unique_ptr<Backend> built_in_backend();

// The default for a reproducible problem, of any operator.
std::unique_ptr<Kernel> plain_kernel();

}  // namespace gt
