// The last step of every kernel: scale the sums, add c, and round once to the output type.
#pragma once

#include "simd/packing/pack.h"

namespace gt::simd {

template <class F, class T>
struct Output {
  Matrix<T> d;
  Matrix<const T> c;  // null when beta is 0
  Acc<T> alpha;
  Acc<T> beta;
  bool rounds_product;

  static Output of(const Target& target) {
    return {matrix_of<T>(target.d), matrix_of<const T>(target.c), static_cast<Acc<T>>(target.alpha),
            static_cast<Acc<T>>(target.beta), target.rounds_product};
  }

  [[nodiscard]] Output from(Index i, Index j) const {
    return {d.from(i, j), c.from(i, j), alpha, beta, rounds_product};
  }

  [[nodiscard]] Output transposed() const {
    return {{d.data, d.col, d.row}, {c.data, c.col, c.row}, alpha, beta, rounds_product};
  }

  [[nodiscard]] bool takes_vectors() const {
    return d.col == 1 && (c.data == nullptr || c.col <= 1);
  }

  GT_INLINE void put(Index i, Index j, Vec<F, T> sums) const {
    sums *= alpha;
    if (c.data != nullptr) {
      const T* const row = c.data + i * c.row;
      if (sizeof(T) == 2 && rounds_product) {
        T rounded[kLanes<F, T>];
        F::store(rounded, sums);
        sums = F::load(rounded);
      }
      sums = fused<F>(beta, c.col == 0 ? widen(*row) - Vec<F, T>{} : F::load(row + j), sums);
    }
    F::store(d.data + i * d.row + j, sums);
  }
};

template <class F, class T>
void finish_slowly(const Output<F, T> out, const Acc<T>* sums, Index stride, Index rows,
                   Index cols) {
  for (Index j = 0; j < cols; ++j) {
    for (Index i = 0; i < rows; ++i) {
      Acc<T> value = out.alpha * sums[i * stride + j];
      if (out.rounds_product) value = widen(narrow<T>(value));
      if (out.c.data != nullptr) value = fused<F>(out.beta, widen(*out.c.at(i, j)), value);
      *out.d.at(i, j) = narrow<T>(value);
    }
  }
}

template <class F, class T>
void finish(const Target& target, const void* from, Index stride, Index rows, Index cols) {
  const auto out = Output<F, T>::of(target);
  const auto* const sums = static_cast<const Acc<T>*>(from);
  constexpr Index kStep = kLanes<F, T>;
  if (const Output<F, T> transposed = out.transposed();
      out.d.col != 1 && transposed.takes_vectors()) {
    const Index tall = rows / kStep * kStep;
    const Index wide = cols / kStep * kStep;
    for (Index j = 0; j < wide; j += kStep) {
      for (Index i = 0; i < tall; i += kStep) {
        Vec<F, T> square[kStep];
        GT_UNROLL
        for (int v = 0; v < kStep; ++v) square[v] = F::load(sums + (i + v) * stride + j);
        transpose(square);
        GT_UNROLL
        for (int v = 0; v < kStep; ++v) transposed.put(j + v, i, square[v]);
      }
    }
    finish_slowly(out.from(tall, 0), sums + tall * stride, stride, rows - tall, wide);
    return finish_slowly(out.from(0, wide), sums + wide, stride, rows, cols - wide);
  }
  const Index whole = out.takes_vectors() ? cols / kLanes<F, T> * kLanes<F, T> : 0;
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < whole; j += kLanes<F, T>) out.put(i, j, F::load(sums + i * stride + j));
  }
  finish_slowly(out.from(0, whole), sums + whole, stride, rows, cols - whole);
}

// For int8 weights: d = sums * c. The rows of both are contiguous, and c has only one.
template <class F, class T>
void finish_scaled(const Target& target, const void* from, Index stride, Index rows, Index cols) {
  const auto* const scales = static_cast<const T*>(target.c.data);
  for (Index i = 0; i < rows; ++i) {
    const float* const sums = static_cast<const float*>(from) + i * stride;
    T* const out = matrix_of<T>(target.d).at(i, 0);
    Index j = 0;
    for (; j + kLanes<F, T> <= cols; j += kLanes<F, T>) {
      F::store(out + j, F::load(sums + j) * F::load(scales + j));
    }
    for (; j < cols; ++j) out[j] = narrow<T>(sums[j] * widen(scales[j]));
  }
}

}  // namespace gt::simd
