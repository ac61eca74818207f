// A whole attention call with the built-in kernels. The same plan, thread count and operands always
// give the same bits. For a reproducible problem, which goes forward, a query's own operands do.
#pragma once

#include "attention.h"
#include "kernels/attention/plan.h"
#include "kernels/isa.h"
#include "scratch.h"

namespace gt::attention {

// No size may be 0. Both return false, with the outputs undefined, if an infinity or a NaN plays a
// part: what PyTorch makes of those depends on its own blocks, so only it can tell.
bool forward(const Isa& isa, const Plan& plan, const Attention& call, int threads,
             Scratch& scratch);
bool backward(const Isa& isa, const Plan& plan, const Attention& call, int threads,
              Scratch& scratch);

// False for a backward pass whose sums over the keys leave no room, even on one thread.
inline bool fits_scratch(const Attention& call) {
  const Index sums = 2 * call.n * round_up(call.k * Index{sizeof(float)}, kCacheLine);
  return !call.backward || sums <= most_scratch_bytes(1) / 2;
}

inline bool attend(const Isa& isa, const Plan& plan, const Attention& call, int threads,
                   Scratch& scratch) {
  return (call.backward ? backward : forward)(isa, plan, call, threads, scratch);
}

}  // namespace gt::attention
