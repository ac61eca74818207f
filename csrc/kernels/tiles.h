// The two register tiles. Each multiplies a few rows of a, which stay in the first cache, by one
// block of b, and hides b's way from memory in one of two manners:
//
// - With one tile of rows, b is read once. Memory is fastest when it serves a few long, distant
//   streams, so the tile reads b that way and prefetches just ahead in each (`near`).
// - With more, each tile prefetches its share of a later block at an even pace (`prefetcher`).
#pragma once

#include "kernels/output.h"
#include "kernels/rows.h"
#include "scratch.h"

namespace gt::GT_ISA {

constexpr Index kNearBytes = 384;

// Keeps a pointer in one register. Otherwise the compiler works out every value that it will take
// beforehand, at some length, and has nowhere to put them.
template <class T>
GT_INLINE void opaque(T*& pointer) {
  asm("" : "+r"(pointer));
}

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
      opaque(line);
    } while (++line < stop);
  }
};

template <class T>
struct Strip {
  const Acc<T>* a;
  Index a_stride;  // between its rows, if it is read in place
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

// Steps along k between two steps of the prefetcher. The outer tile's is also its grain of a.
constexpr Index outer_run(Index lanes) { return lanes > 8 ? lanes : 8; }
constexpr Index kDotRun = 4;

// Rounding error grows with the length of a running sum. Starting afresh this often keeps it near
// that of PyTorch's BLAS; in a 16-bit output, the last rounding hides it anyway.
template <class T>
constexpr Index kLongestSum = sizeof(T) == 2 ? Index{1} << 30 : 192;

// Calls body(the row's place, vector, sum) for each sum of a tile.
template <class V, int kRows, int kVectors, class Place, class Body>
GT_INLINE void each_sum(V (&sums)[kRows][kVectors], Place* row, Index stride, const Body& body) {
  GT_UNROLL
  for (int i = 0; i < kRows; ++i, row += stride) {
    opaque(row);
    GT_UNROLL
    for (int v = 0; v < kVectors; ++v) body(row + v * kCount<V>, sums[i][v]);
  }
}

template <class T, int kRows, int kVectors, bool kAInPlace, bool kBInPlace>
void outer_tile(Strip<T>& strip) {
  using B = std::conditional_t<kBInPlace, T, Acc<T>>;
  using V = Vec<T>;
  constexpr Index kPanel = kVectors * kLanes<T>;
  constexpr Index kRun = outer_run(kLanes<T>);
  constexpr int kPaired = kLoadsPairs<B> ? kVectors / 2 * 2 : 0;
  const Index a_stride = kAInPlace ? strip.a_stride : kRun;
  const Index b_stride = kBInPlace ? strip.b_stride : kPanel;
  const auto* panel = static_cast<const B*>(strip.b);
  Prefetcher prefetcher = strip.prefetcher;
  for (Index j = 0; j < strip.cols; j += kPanel, panel += strip.b_panel) {
    V sums[kRows][kVectors] = {};
    const Acc<T>* a = strip.a;
    const B* b = panel;
    const auto step = [&]() __attribute__((always_inline)) {
      if constexpr (kBInPlace) prefetch_near(b, kPanel * sizeof(B));
      V row[kVectors];
      if constexpr (kPaired > 0) {
        const Floats zero = fresh_zero();
        GT_UNROLL
        for (int v = 0; v < kPaired; ++v) {
          row[v] = load_of_pair(b + v / 2 * 2 * kLanes<T>, v % 2 == 1, zero);
        }
      }
      GT_UNROLL
      for (int v = kPaired; v < kVectors; ++v) row[v] = load(b + v * kLanes<T>);
      GT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const V value = a[i * a_stride] - V{};
        GT_UNROLL
        for (int v = 0; v < kVectors; ++v) multiply_add(sums[i][v], value, row[v]);
      }
      ++a;
      b += b_stride;
      if constexpr (kBInPlace) opaque(b);
    };
    const auto each_kept = [&](const auto& body) __attribute__((always_inline)) {
      each_sum(sums, strip.sums + j, strip.sums_stride, body);
    };
    for (Index done = 0;;) {
      Index left = lesser(strip.depth - done, kLongestSum<T>);
      const bool first = strip.first && done == 0;
      done += left;
      for (; left >= kRun; left -= kRun) {
        prefetcher.step();
        GT_UNROLL
        for (int p = 0; p < kRun; ++p) step();
        if constexpr (!kAInPlace) a += (kRows - 1) * kRun;
      }
      for (; left > 0; --left) step();
      if constexpr (kPaired > 0) {
        GT_UNROLL
        for (int i = 0; i < kRows; ++i) {
          GT_UNROLL
          for (int v = 0; v < kPaired; v += 2) swap_middles(sums[i][v], sums[i][v + 1]);
        }
      }
      if (!first) each_kept([](Acc<T>* kept, V& sum) { sum += load(kept); });
      if (sizeof(T) == 2 || done == strip.depth) break;
      each_kept([](Acc<T>* kept, V& sum) { store(kept, std::exchange(sum, V{})); });
    }
    if (!strip.fused || j + kPanel > strip.cols) {
      each_kept([](Acc<T>* kept, V& sum) { store(kept, sum); });
      continue;
    }
    const Output<T>& out = strip.out;
    if (const Acc<T> alpha = out.alpha; alpha != 1) {
      each_kept([&](Acc<T>* /*kept*/, V& sum) { sum *= alpha; });
    }
    if (const Acc<T> beta = out.beta; out.c.data != nullptr) {
      each_sum(sums, out.c.data + j, out.c.row, [&](const T* c, V& sum) { sum += beta * load(c); });
    }
    each_sum(sums, out.d.data + j, out.d.row, [](T* d, V& sum) { store(d, sum); });
  }
  strip.prefetcher.line = prefetcher.line;
}

// Needs a depth of at least one vector: a ragged end is read as a whole vector that overlaps the
// one before, with the repeated lanes zeroed.
template <class T, int kRows, int kCols>
void dot_tile(Strip<T>& strip) {
  constexpr Index kStep = kLanes<T>;
  constexpr int kTogether = kGroup<Vec<T>>;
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
    const Acc<T>* a = strip.a;
    const auto step = [&](const auto& column_of) __attribute__((always_inline)) {
      Vec<T> column[kCols];
      GT_UNROLL
      for (int v = 0; v < kCols; ++v) column[v] = column_of(b[v]);
      GT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const Vec<T> row = load(a + i * kStep);
        GT_UNROLL
        for (int v = 0; v < kCols; ++v) multiply_add(sums[i * kCols + v], row, column[v]);
      }
      a += kRows * kStep;
    };
    Index p = 0;
    for (; p + kDotRun * kStep <= depth; p += kDotRun * kStep) {
      if (near) {
        GT_UNROLL
        for (int v = 0; v < kCols; ++v) prefetch_near(b[v] + p, kDotRun * kStep * sizeof(T));
      } else {
        prefetcher.step();
      }
      GT_UNROLL
      for (int run = 0; run < kDotRun; ++run) {
        if constexpr (kLoadsPairs<T>) {
          const Floats zero = fresh_zero();
          step([&](const T* of) {
            return load_of_pair(of + p + (run - run % 2) * kStep, run % 2 == 1, zero);
          });
        } else {
          step([&](const T* of) { return load(of + p + run * kStep); });
        }
      }
    }
    for (; p + kStep <= depth; p += kStep) step([&](const T* of) { return load(of + p); });
    if (p < depth) {
      Vec<T> lane{};
      for (int i = 0; i < kStep; ++i) lane[i] = static_cast<Acc<T>>(i);
      const auto fresh = lane >= static_cast<Acc<T>>(p + kStep - depth);
      step([&](const T* of) { return fresh ? load(of + depth - kStep) : Vec<T>{}; });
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
