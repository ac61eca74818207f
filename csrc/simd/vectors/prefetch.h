// The two ways in which a tile hides b's way from memory.
//
// - With one tile of rows, b is read once. Memory is fastest when it serves a few long, distant
//   streams, so the tile reads b that way and prefetches just ahead in each (`prefetch_near`).
// - With more, each tile prefetches its share of a later block at an even pace (`take_turn`).
//
// Prefetching never faults, so both may reach outside the operand.
#pragma once

#include "common/scratch.h"
#include "simd/microkernel.h"
#include "simd/vectors/vector.h"

namespace gt::simd {

constexpr Index kNearBytes = 384;

// Keeps a pointer in one register. Otherwise the compiler computes ahead of time every value that
// it will take in an unrolled loop, and spills those to the stack.
template <class T>
GT_INLINE void opaque(T*& pointer) {
  asm("" : "+r"(pointer));
}

// From `ahead` bytes past the address.
GT_INLINE void prefetch_near(const void* address, Index bytes, Index ahead = kNearBytes) {
  GT_UNROLL
  for (Index at = 0; at < bytes; at += kCacheLine) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(bits_as<Index>(address) + ahead + at));
  }
}

// Field by field. One wide load could not take `line` from the last tile's store of it, and would
// wait until all of that tile's output was in the cache.
GT_INLINE Prefetcher copy_of(const Prefetcher& of) { return {of.block, of.line, of.end, of.pace}; }

// How far ahead, in bytes, to prefetch while copying rows that lie `stride` bytes apart and are
// `length` long.
GT_INLINE Index rows_ahead(Index stride, Index length) {
  return stride * (length < 512 ? 2048 / kCacheLine : 2);
}

GT_INLINE void take_turn(Prefetcher& of) {
  if (of.line >= of.end) return;
  const Index* const stop = of.line + of.pace;
#pragma GCC unroll 1
  do {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(of.block + *of.line), 0, 2);
    opaque(of.line);
  } while (++of.line < stop);
}

}  // namespace gt::simd
