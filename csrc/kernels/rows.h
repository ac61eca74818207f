// A block of a, laid out for the tiles.
//
// A tile's rows alternate every few elements, so that the tile reads a as one stream. Reading them
// as separate streams, from separate cache lines, costs a Zen 3 up to a third of its arithmetic.
#pragma once

#include "kernels/pack.h"

namespace gt::GT_ISA {

// Tiles of nearly equal height: a last tile of one row would leave the multipliers idle.
struct Tiling {
  Index rows = 0;
  Index tiles = 0;
  Index low = 0;

  Tiling() = default;
  Tiling(Index count, Index tallest)
      : rows(count), tiles(ceil_div(count, tallest)), low(count / tiles) {}

  [[nodiscard]] Index height(Index tile) const { return low + (tile < rows - low * tiles ? 1 : 0); }
};

// Element p of a row is at start + p / grain * step + p % grain.
template <class T>
struct Row {
  Acc<T>* start;
  Index step;
};

template <class T>
void lay_out(const Tiling& tiling, Index grain, Index deepest, Acc<T>* data, Row<T>* rows) {
  for (Index tile = 0; tile < tiling.tiles; ++tile) {
    const Index height = tiling.height(tile);
    for (Index i = 0; i < height; ++i) *rows++ = {data + i * grain, height * grain};
    data += height * deepest;
  }
}

template <Index kGrain, class T>
void pack_rows(Matrix<const T> from, Index rows, Index depth, const Row<T>* to) {
  constexpr Index kStep = kLanes<T>;
  const auto place = [&](Index i, Index p) {
    return to[i].start + p / kGrain * to[i].step + p % kGrain;
  };
  Index done = 0;
  if (from.col == 1) {
    done = depth / kGrain * kGrain;
    for (Index i = 0; i < rows; ++i) {
      const T* source = from.data + i * from.row;
      auto [target, step] = to[i];
      for (Index p = 0; p < done; p += kGrain, target += step) {
        GT_UNROLL
        for (Index v = 0; v < kGrain; v += kStep) store(target + v, load(source + p + v));
      }
    }
  } else if (from.row == 1 && rows >= kStep) {
    for (; done + kStep <= depth; done += kStep) {
      for (Index i = 0; i < rows; i = next_vector(i, kStep, rows)) {
        Vec<T> square[kStep];
        load_square(from, i, done, square);
        GT_UNROLL
        for (int v = 0; v < kStep; ++v) store(place(i + v, done), square[v]);
      }
    }
  }
  for (Index p = done; p < depth; ++p) {
    for (Index i = 0; i < rows; ++i) *place(i, p) = widen(*from.at(i, p));
  }
}

// Puts packed rows in the order that the dot tile loads b in: pairs of vectors for the first
// `paired` elements, and a ragged end in the last lanes of its vector, after zeros.
template <class T>
void match_dot(Index rows, Index depth, Index paired, const Row<T>* packed) {
  constexpr Index kStep = kLanes<T>;
  for (Index i = 0; i < rows; ++i) {
    const auto [start, step] = packed[i];
    if constexpr (kLoadsPairs<T>) {
      for (Acc<T>* at = start; at < start + paired / kStep * step; at += 2 * step) {
        Vec<T> low = load(at);
        Vec<T> high = load(at + step);
        swap_middles(low, high);
        store(at, low);
        store(at + step, high);
      }
    }
    if (const Index left = depth % kStep; left > 0) {
      Acc<T>* const end = start + depth / kStep * step;
      std::memmove(end + kStep - left, end, left * sizeof *end);
      std::memset(end, 0, (kStep - left) * sizeof *end);
    }
  }
}

}  // namespace gt::GT_ISA
