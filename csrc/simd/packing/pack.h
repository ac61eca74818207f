// Copying a block of any layout and type into rows of the accumulator type.
#pragma once

#include "simd/microkernel.h"
#include "simd/vectors/shuffle.h"

namespace gt::simd {

template <class T>
struct Matrix {
  T* data;
  Index row;
  Index col;

  [[nodiscard]] GT_INLINE T* at(Index i, Index j) const { return data + i * row + j * col; }
  [[nodiscard]] GT_INLINE Matrix from(Index i, Index j) const { return {at(i, j), row, col}; }
};

template <class T>
GT_INLINE Matrix<T> matrix_of(const Block& block) {
  return {static_cast<T*>(block.data), block.row, block.col};
}

// Where the vector after the one at `index` starts. The last one steps back to end with the data,
// so a ragged edge costs one overlapping copy.
GT_INLINE Index next_vector(Index index, Index lanes, Index size) {
  return index + lanes >= size ? size : lesser(index + lanes, size - lanes);
}

// Loads a square of a matrix that is by columns, as one vector for each row.
template <class F, class T>
GT_INLINE void load_square(Matrix<const T> from, Index i, Index j, Vec<F, T>* square) {
  GT_UNROLL
  for (int v = 0; v < kLanes<F, T>; ++v)
    square[v] = load_widened<F>(from.data + i + (j + v) * from.col);
  transpose(square);
}

template <class F, class T>
void pack(Matrix<const T> from, Index rows, Index cols, Acc<T>* to, Index stride) {
  constexpr Index kStep = kLanes<F, T>;
  if (from.col == 1 && cols >= kStep) {
    for (Index i = 0; i < rows; ++i) {
      const T* source = from.data + i * from.row;
      Acc<T>* target = to + i * stride;
      for (Index j = 0; j < cols - kStep; j += kStep)
        F::store(target + j, load_widened<F>(source + j));
      F::store(target + cols - kStep, load_widened<F>(source + cols - kStep));
    }
  } else if (from.row == 1 && rows >= kStep && cols >= kStep) {
    for (Index j = 0; j < cols; j = next_vector(j, kStep, cols)) {
      for (Index i = 0; i < rows; i = next_vector(i, kStep, rows)) {
        Vec<F, T> square[kStep];
        load_square<F>(from, i, j, square);
        GT_UNROLL
        for (int v = 0; v < kStep; ++v) F::store(to + (i + v) * stride + j, square[v]);
      }
    }
  } else {
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < cols; ++j) to[i * stride + j] = widen(*from.at(i, j));
    }
  }
}

template <class F, class T>
void widen_block(const Block& from, Index rows, Index cols, void* to, Index stride) {
  pack<F>(matrix_of<const T>(from), rows, cols, static_cast<Acc<T>*>(to), stride);
}

// Packs a block of b as panels of kVectors vectors a row, the last one filled up with zeros.
template <class F, class T, int kVectors>
void pack_panels(const Block& block, Index depth, Index cols, void* panels) {
  const auto from = matrix_of<const T>(block);
  auto* const to = static_cast<Acc<T>*>(panels);
  constexpr Index kPanel = kVectors * kLanes<F, T>;
  Index done = 0;
  if (from.col == 1) {  // whole rows at a time, which is the order they have in memory
    done = cols / kPanel * kPanel;
    for (Index p = 0; p < depth; ++p) {
      for (Index j = 0; j < done; j += kPanel) {
        GT_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          F::store(to + j * depth + p * kPanel + v * kLanes<F, T>,
                   load_widened<F>(from.data + p * from.row + j + v * kLanes<F, T>));
        }
      }
    }
  }
  for (Index j = done; j < cols; j += kPanel) {
    if (cols - j < kPanel) std::memset(to + j * depth, 0, depth * kPanel * sizeof(Acc<T>));
    pack<F>(from.from(0, j), depth, lesser(kPanel, cols - j), to + j * depth, kPanel);
  }
}

}  // namespace gt::simd
