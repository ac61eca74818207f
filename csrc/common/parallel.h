// Running on torch's own OpenMP threads. A second set would fight them for the cores.
#pragma once

#include <cfenv>

#include "common/types.h"

namespace gt {

// Calls body(0) to body(count - 1), which must not throw. `threads` is torch's thread count. The
// team always has that size, because libgomp ends the threads that a smaller team leaves out.
template <class Body>
void parallel(Index count, [[maybe_unused]] int threads, const Body& body) {
  if (count == 1) return body(0);
  // Rounding and flushing denormals are set for each thread, and one output must have one setting.
  femode_t callers;
  fegetmode(&callers);
#pragma omp parallel for schedule(static, 1) num_threads(threads)
  for (Index task = 0; task < count; ++task) {
    femode_t own;
    fegetmode(&own);
    fesetmode(&callers);
    body(task);
    fesetmode(&own);
  }
}

// The start of the `part`th of `parts` near-equal shares of `total`, in multiples of `unit`.
constexpr Index share_start(Index total, Index unit, Index parts, Index part) {
  const Index start = ceil_div(total, unit) * part / parts * unit;
  return start < total ? start : total;
}

}  // namespace gt
