// Takes the place of csrc/simd/features.cpp, so that every family that is built may run.
#include "simd/features.h"

namespace gt {

Features processor_features() { return ~Features{}; }

}  // namespace gt
