// Our own attention as a backend. A candidate's name is its plan's.
#pragma once

#include "common/backend.h"

namespace gt {

std::unique_ptr<Backend> attention_backend();

}  // namespace gt
