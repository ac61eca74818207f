// Copying a block of any layout and type into rows of the accumulator type.
#pragma once

#include "kernels/vector.h"

namespace gt::GT_ISA {

template <class T>
struct Matrix {
  T* data;
  Index row;
  Index col;

  [[nodiscard]] T* at(Index i, Index j) const { return data + i * row + j * col; }
  [[nodiscard]] Matrix from(Index i, Index j) const { return {at(i, j), row, col}; }
};

template <class T>
GT_INLINE Matrix<T> matrix_of(const View& view, Index batch = 0) {
  if (view.data == nullptr) return {nullptr, 0, 0};
  return {static_cast<T*>(view.data) + batch * view.batch, view.row, view.col};
}

// Where the vector after the one at `index` starts. The last one steps back to end with the data,
// so a ragged edge costs one overlapping copy.
GT_INLINE Index next_vector(Index index, Index lanes, Index size) {
  return index + lanes >= size ? size : lesser(index + lanes, size - lanes);
}

// Loads a square of a matrix that is by columns, as one vector for each row.
template <class T>
GT_INLINE void load_square(Matrix<const T> from, Index i, Index j, Vec<T>* square) {
  GT_UNROLL
  for (int v = 0; v < kLanes<T>; ++v) square[v] = load(from.data + i + (j + v) * from.col);
  transpose(square);
}

template <class T>
void pack(Matrix<const T> from, Index rows, Index cols, Acc<T>* to, Index stride) {
  constexpr Index kStep = kLanes<T>;
  if (from.col == 1 && cols >= kStep) {
    for (Index i = 0; i < rows; ++i) {
      const T* source = from.data + i * from.row;
      Acc<T>* target = to + i * stride;
      for (Index j = 0; j < cols - kStep; j += kStep) store(target + j, load(source + j));
      store(target + cols - kStep, load(source + cols - kStep));
    }
  } else if (from.row == 1 && rows >= kStep && cols >= kStep) {
    for (Index j = 0; j < cols; j = next_vector(j, kStep, cols)) {
      for (Index i = 0; i < rows; i = next_vector(i, kStep, rows)) {
        Vec<T> square[kStep];
        load_square(from, i, j, square);
        GT_UNROLL
        for (int v = 0; v < kStep; ++v) store(to + (i + v) * stride + j, square[v]);
      }
    }
  } else {
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < cols; ++j) to[i * stride + j] = widen(*from.at(i, j));
    }
  }
}

// Packs a block of b as panels of kVectors vectors a row, the last one filled up with zeros.
template <class T, int kVectors>
void pack_panels(Matrix<const T> from, Index depth, Index cols, Acc<T>* to) {
  constexpr Index kPanel = kVectors * kLanes<T>;
  Index done = 0;
  if (from.col == 1) {  // whole rows at a time, which is the order they have in memory
    done = cols / kPanel * kPanel;
    for (Index p = 0; p < depth; ++p) {
      for (Index j = 0; j < done; j += kPanel) {
        GT_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          store(to + j * depth + p * kPanel + v * kLanes<T>,
                load(from.data + p * from.row + j + v * kLanes<T>));
        }
      }
    }
  }
  for (Index j = done; j < cols; j += kPanel) {
    if (cols - j < kPanel) std::memset(to + j * depth, 0, depth * kPanel * sizeof(Acc<T>));
    pack(from.from(0, j), depth, lesser(kPanel, cols - j), to + j * depth, kPanel);
  }
}

}  // namespace gt::GT_ISA
