// The last step of every kernel: scale the sums, add c, and round once to the output type.
#pragma once

#include "kernels/pack.h"

namespace gt::GT_ISA {

template <class T>
struct Output {
  Matrix<T> d;
  Matrix<const T> c;  // null when beta is 0
  Acc<T> alpha;
  Acc<T> beta;

  static Output of(const Gemm& gemm, Index batch) {
    return {matrix_of<T>(gemm.d, batch),
            matrix_of<const T>(gemm.beta == 0 ? View{} : gemm.c, batch),
            static_cast<Acc<T>>(gemm.alpha), static_cast<Acc<T>>(gemm.beta)};
  }

  [[nodiscard]] Output from(Index i, Index j) const {
    return {d.from(i, j), c.from(i, j), alpha, beta};
  }

  [[nodiscard]] Output transposed() const {
    return {{d.data, d.col, d.row}, {c.data, c.col, c.row}, alpha, beta};
  }

  [[nodiscard]] bool takes_vectors() const {
    return d.col == 1 && (c.data == nullptr || c.col == 1);
  }

  GT_INLINE void put(Index i, Index j, Vec<T> sums) const {
    sums *= alpha;
    if (c.data != nullptr) sums += beta * load(c.data + i * c.row + j);
    store(d.data + i * d.row + j, sums);
  }
};

template <class T>
void finish_slowly(const Output<T> out, const Acc<T>* sums, Index stride, Index rows, Index cols) {
  for (Index j = 0; j < cols; ++j) {
    for (Index i = 0; i < rows; ++i) {
      Acc<T> value = out.alpha * sums[i * stride + j];
      if (out.c.data != nullptr) value += out.beta * widen(*out.c.at(i, j));
      *out.d.at(i, j) = narrow<T>(value);
    }
  }
}

template <class T>
void finish(const Output<T> out, const Acc<T>* sums, Index stride, Index rows, Index cols) {
  constexpr Index kStep = kLanes<T>;
  if (const Output<T> turned = out.transposed(); out.d.col != 1 && turned.takes_vectors()) {
    const Index tall = rows / kStep * kStep;
    const Index wide = cols / kStep * kStep;
    for (Index j = 0; j < wide; j += kStep) {
      for (Index i = 0; i < tall; i += kStep) {
        Vec<T> square[kStep];
        GT_UNROLL
        for (int v = 0; v < kStep; ++v) square[v] = load(sums + (i + v) * stride + j);
        transpose(square);
        GT_UNROLL
        for (int v = 0; v < kStep; ++v) turned.put(j + v, i, square[v]);
      }
    }
    finish_slowly(out.from(tall, 0), sums + tall * stride, stride, rows - tall, wide);
    return finish_slowly(out.from(0, wide), sums + wide, stride, rows, cols - wide);
  }
  const Index whole = out.takes_vectors() ? cols / kLanes<T> * kLanes<T> : 0;
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < whole; j += kLanes<T>) out.put(i, j, load(sums + i * stride + j));
  }
  finish_slowly(out.from(0, whole), sums + whole, stride, rows, cols - whole);
}

}  // namespace gt::GT_ISA
