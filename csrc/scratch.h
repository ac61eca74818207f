// Working memory for one kernel call. Kernels allocate nothing themselves, so that the verifier
// can put guard pages around their buffers and the hook can reuse its own.
#pragma once

#include "gemm.h"

namespace gt {

constexpr Index kCacheLine = 64;

// Rows that are an odd number of cache lines apart do not compete for the same cache sets.
constexpr Index odd_lines(Index bytes) { return (ceil_div(bytes, kCacheLine) | 1) * kCacheLine; }

// The cap on a process's working memory, for all its calls together. `threads` is torch's count.
constexpr Index most_scratch_bytes(int threads) { return (256 + Index{8} * threads) << 20; }

class Scratch {
 public:
  virtual ~Scratch() = default;
  // Only the calling thread takes memory. A size that is a multiple of kCacheLine is so aligned.
  virtual void* take(Index bytes) = 0;
  // Ends the call: what was taken may be handed out again.
  virtual void release() = 0;
};

}  // namespace gt
