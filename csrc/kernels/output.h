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
void finish(const Output<T> out, const Acc<T>* sums, Index stride, Index rows, Index cols) {
  const Index whole = out.takes_vectors() ? cols / kLanes<T> * kLanes<T> : 0;
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < whole; j += kLanes<T>) out.put(i, j, load(sums + i * stride + j));
  }
  for (Index j = whole; j < cols; ++j) {
    for (Index i = 0; i < rows; ++i) {
      Acc<T> value = out.alpha * sums[i * stride + j];
      if (out.c.data != nullptr) value += out.beta * widen(*out.c.at(i, j));
      *out.d.at(i, j) = narrow<T>(value);
    }
  }
}

}  // namespace gt::GT_ISA
