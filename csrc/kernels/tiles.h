// The two register tiles. Each multiplies a few rows of a, which stay in the first cache, by one
// block of b, and hides b's way from memory in one of two manners:
//
// - With one tile of rows, b is read once. Memory is fastest when it serves a few long, distant
//   streams, so the tile reads b that way and prefetches just ahead in each (`near`).
// - With more, each tile prefetches its share of a later block at an even pace (`prefetcher`).
#pragma once

#include "kernels/output.h"
#include "scratch.h"

namespace gt::GT_ISA {

constexpr Index kNearBytes = 384;

GT_INLINE void prefetch_near(const void* address, Index bytes) {
  GT_UNROLL
  for (Index at = 0; at < bytes; at += kCacheLine) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(bits_as<Index>(address) + kNearBytes + at));
  }
}

// Walks the cache lines of a block. Prefetching never faults, so it may end outside its operand.
struct Prefetcher {
  std::uintptr_t block;
  const Index* line;  // byte offsets into the block
  const Index* end;
  Index pace;  // lines for each call of step()

  GT_INLINE void step() {
    if (line >= end) return;
    const Index* const stop = line + pace;
#pragma GCC unroll 1
    do {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(block + *line), 0, 2);
      asm("" : "+r"(line));  // or the compiler works out its last value again, at some length
    } while (++line < stop);
  }
};

template <class T>
struct Strip {
  const Acc<T>* a;
  Index a_stride;
  const void* b;
  Index b_stride;  // between b's columns (dot) or rows (outer)
  Index b_panel;   // between its panels (outer)
  Index depth;
  Index cols;
  Acc<T>* sums;
  Index sums_stride;
  bool first;  // nothing is in `sums` yet
  bool near;
  bool fused;  // outer: write whole panels to `out` instead
  Output<T> out;
  Prefetcher prefetcher;
};

// Steps along k between two steps of the prefetcher.
constexpr Index kOuterRun = 8;
constexpr Index kDotRun = 4;

// Rounding error grows with the length of a running sum. Starting afresh this often keeps it near
// that of PyTorch's BLAS; in a 16-bit output, the last rounding hides it anyway.
template <class T>
constexpr Index kLongestSum = sizeof(T) == 2 ? Index{1} << 30 : 192;

template <class T, class B, int kRows, int kVectors, bool kInPlace>
void outer_tile(Strip<T>& strip) {
  constexpr Index kPanel = kVectors * kLanes<T>;
  const Index a_stride = strip.a_stride;
  const Index b_stride = kInPlace ? strip.b_stride : kPanel;
  const auto* panel = static_cast<const B*>(strip.b);
  Prefetcher prefetcher = strip.prefetcher;
  for (Index j = 0; j < strip.cols; j += kPanel, panel += strip.b_panel) {
    Vec<T> sums[kRows][kVectors] = {};
    const Acc<T>* a = strip.a;
    const B* b = panel;
    const auto step = [&]() __attribute__((always_inline)) {
      if constexpr (kInPlace) prefetch_near(b, kPanel * sizeof(B));
      Vec<T> row[kVectors];
      GT_UNROLL
      for (int v = 0; v < kVectors; ++v) row[v] = load(b + v * kLanes<T>);
      GT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const Vec<T> value = a[i * a_stride] - Vec<T>{};
        GT_UNROLL
        for (int v = 0; v < kVectors; ++v) multiply_add(sums[i][v], value, row[v]);
      }
      ++a;
      b += b_stride;
    };
    const auto each = [&](const auto& body) __attribute__((always_inline)) {
      GT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        GT_UNROLL
        for (int v = 0; v < kVectors; ++v) body(i, j + v * kLanes<T>, sums[i][v]);
      }
    };
    Acc<T>* const kept = strip.sums;
    const Index stride = strip.sums_stride;
    for (Index done = 0;;) {
      Index left = lesser(strip.depth - done, kLongestSum<T>);
      const bool first = strip.first && done == 0;
      done += left;
      for (; left >= kOuterRun; left -= kOuterRun) {
        prefetcher.step();
        GT_UNROLL
        for (int p = 0; p < kOuterRun; ++p) step();
      }
      for (; left > 0; --left) step();
      if (!first) {
        each([&](Index i, Index col, Vec<T>& sum) { sum += load(kept + i * stride + col); });
      }
      if (done == strip.depth) break;
      each([&](Index i, Index col, Vec<T>& sum) {
        store(kept + i * stride + col, sum);
        sum = Vec<T>{};
      });
    }
    if (strip.fused && j + kPanel <= strip.cols) {
      const Output<T> out = strip.out;
      each([&](Index i, Index col, Vec<T>& sum) { out.put(i, col, sum); });
    } else {
      each([&](Index i, Index col, Vec<T>& sum) { store(kept + i * stride + col, sum); });
    }
  }
  strip.prefetcher.line = prefetcher.line;
}

// Needs a depth of at least one vector: a ragged end is read as a whole vector that overlaps the
// one before, with the repeated lanes zeroed.
template <class T, int kRows, int kCols>
void dot_tile(Strip<T>& strip) {
  constexpr Index kStep = kLanes<T>;
  constexpr int kTogether = kGroup<Vec<T>>;
  const Index a_stride = strip.a_stride;
  const Index depth = strip.depth;
  Prefetcher prefetcher = strip.prefetcher;
  const Index apart = ceil_div(strip.cols, kCols);
  const bool near = strip.near;
  for (Index j = 0; j < apart; ++j) {
    const T* b[kCols];  // past the last column, the last one is computed again
    GT_UNROLL
    for (int v = 0; v < kCols; ++v) {
      b[v] =
          static_cast<const T*>(strip.b) + lesser(j + v * apart, strip.cols - 1) * strip.b_stride;
    }
    Vec<T> sums[round_up(Index{kRows} * kCols, kTogether)] = {};
    const auto step = [&](Index p, const auto& keep) __attribute__((always_inline)) {
      Vec<T> column[kCols];
      GT_UNROLL
      for (int v = 0; v < kCols; ++v) column[v] = keep(load(b[v] + p));
      GT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const Vec<T> row = keep(load(strip.a + i * a_stride + p));
        GT_UNROLL
        for (int v = 0; v < kCols; ++v) multiply_add(sums[i * kCols + v], row, column[v]);
      }
    };
    const auto all = [](Vec<T> value) { return value; };
    Index p = 0;
    for (; p + kDotRun * kStep <= depth; p += kDotRun * kStep) {
      if (near) {
        GT_UNROLL
        for (int v = 0; v < kCols; ++v) prefetch_near(b[v] + p, kDotRun * kStep * sizeof(T));
      } else {
        prefetcher.step();
      }
      GT_UNROLL
      for (int run = 0; run < kDotRun; ++run) step(p + run * kStep, all);
    }
    for (; p + kStep <= depth; p += kStep) step(p, all);
    if (p < depth) {
      Vec<T> lane{};
      for (int i = 0; i < kStep; ++i) lane[i] = static_cast<Acc<T>>(i);
      const auto fresh = lane >= static_cast<Acc<T>>(p + kStep - depth);
      step(depth - kStep, [&](Vec<T> value) { return fresh ? value : Vec<T>{}; });
    }

    Acc<T> total[sizeof sums / sizeof sums[0]];
    GT_UNROLL
    for (int i = 0; i < kRows * kCols; i += kTogether) {
      const Vec<T> group = totals(sums + i);
      std::memcpy(total + i, &group, kTogether * sizeof total[0]);
    }
    GT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      Acc<T>* const kept = strip.sums + i * strip.sums_stride + j;
      GT_UNROLL
      for (int v = 0; v < kCols; ++v) {
        kept[v * apart] = total[i * kCols + v] + (strip.first ? 0 : kept[v * apart]);
      }
    }
  }
  strip.prefetcher.line = prefetcher.line;
}

}  // namespace gt::GT_ISA
