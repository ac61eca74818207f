// A whole attention call with the built-in kernels. The same plan, thread count and operands always
// give the same bits. For a reproducible problem, which goes forward, a query's own operands do.
#pragma once

#include "common/scratch.h"
#include "ops/attention/plan.h"
#include "ops/attention/problem.h"
#include "simd/isa.h"

namespace gt::attention {

// No size may be 0. Both return false, with the outputs undefined, if an infinity or a NaN plays a
// part: what PyTorch makes of those depends on its own blocks, so only it can tell. In 16-bit
// integers, so does a row that is too large or too small to scale.
bool forward(const Isa& isa, const Plan& plan, const Attention& call, int threads,
             Scratch& scratch);
bool backward(const Isa& isa, const Plan& plan, const Attention& call, int threads,
              Scratch& scratch);

// False for a backward pass whose sums over the keys leave no room, even on one thread.
inline bool fits_scratch(const Attention& call) {
  const Index sums = 2 * call.keys * round_up(call.head_size * Index{sizeof(float)}, kCacheLine);
  return !call.backward || sums <= most_scratch_bytes(1) / 2;
}

inline bool can_use_int16(const Isa& isa, const Attention& call) {
  return call.precision_high && !call.reproducible && !call.backward &&
         call.head_size <= int16::kDeepest && isa.int16_kernel(false) != nullptr;
}

inline bool attend(const Isa& isa, const Plan& plan, const Attention& call, int threads,
                   Scratch& scratch) {
  return (call.backward ? backward : forward)(isa, plan, call, threads, scratch);
}

}  // namespace gt::attention
