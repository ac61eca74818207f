// Widening a block of a into the rows that blocks.cpp has laid out for the tiles.
#pragma once

#include "simd/packing/pack.h"
#include "simd/vectors/prefetch.h"

namespace gt::simd {

template <class F, class T, Index kGrain>
void pack_rows(const Block& block, Index rows, Index depth, PackedRow* to) {
  const auto from = matrix_of<const T>(block);
  constexpr Index kStep = kLanes<F, T>;
  const auto place = [&](Index i, Index p) {
    return static_cast<Acc<T>*>(to[i].start) + p / kGrain * to[i].step + p % kGrain;
  };
  Index done = 0;
  if (from.col == 1) {
    done = depth / kGrain * kGrain;
    const Index ahead = rows_ahead(from.row * sizeof(T), depth * sizeof(T));
    for (Index i = 0; i < rows; ++i) {
      const T* source = from.data + i * from.row;
      Acc<T>* target = place(i, 0);
      const Index step = to[i].step;
      for (Index p = 0; p < done; p += kGrain, target += step) {
        prefetch_near(source + p, kGrain * sizeof(T), ahead);
        GT_UNROLL
        for (Index v = 0; v < kGrain; v += kStep) F::store(target + v, F::load(source + p + v));
      }
    }
  } else if (from.row == 1 && rows >= kStep) {
    for (; done + kStep <= depth; done += kStep) {
      for (Index i = 0; i < rows; i = next_vector(i, kStep, rows)) {
        Vec<F, T> square[kStep];
        load_square<F>(from, i, done, square);
        GT_UNROLL
        for (int v = 0; v < kStep; ++v) F::store(place(i + v, done), square[v]);
      }
    }
  }
  for (Index p = done; p < depth; ++p) {
    for (Index i = 0; i < rows; ++i) *place(i, p) = widen(*from.at(i, p));
  }
}

}  // namespace gt::simd
