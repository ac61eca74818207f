// How fast our kernels are on this machine, by a measurement of a millisecond or two.
#pragma once

#include "common/types.h"

namespace gt {

// Operations a second on one thread, with the planner's first plans for a multiply that fits the
// cache. It goes by the thread's own clock, so a busy machine or a quota changes it little.
double measure_pace(DType dtype);

}  // namespace gt
