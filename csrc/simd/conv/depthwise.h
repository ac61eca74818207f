// A depthwise convolution whose channels come last, with a channel in each lane.
#pragma once

#include "simd/conv/copies.h"
#include "simd/tiles/outer.h"

namespace gt::simd {

template <class F, class T>
void fill_depthwise_planes(const conv::Depthwise& given) {
  constexpr Index kSide = kLanes<F, float>;
  const conv::Depthwise of = given;
  for (Index i = 0; i < of.plane_rows; ++i) {
    const bool is_valid = i >= of.top && i < of.top + of.valid_rows;
    const Index first = is_valid ? of.left : of.plane_cols;
    const Index end = is_valid ? of.left + of.valid_cols : of.plane_cols;
    float* to = of.planes + i * of.plane_cols * kSide;
    for (Index c = 0; c < of.channels;
         c = next_vector(c, kSide, of.channels), to += of.plane_size) {
      for (Index j = 0; j < first; ++j) F::store(to + j * kSide, typename F::Floats{});
      for (Index j = end; j < of.plane_cols; ++j) F::store(to + j * kSide, typename F::Floats{});
      if (!is_valid) continue;
      const T* from = reinterpret_cast<const T*>(of.from) + (i - of.top) * of.from_row + c;
      for (Index j = first; j < end; ++j, from += of.from_col) {
        prefetch_near(from, 1, of.from_row * Index{sizeof(T)});
        F::store(to + j * kSide, F::load(from));
      }
    }
  }
}

// A row's last tile may overlap the one before.
template <class F, class T, int kStep, int kPixels>
bool depthwise_tiles(const conv::Depthwise& given) {
  constexpr Index kSide = kLanes<F, float>;
  const conv::Depthwise of = given;
  AllFinite<F> check;
  for (Index i = 0; i < of.rows; ++i) {
    for (Index j = 0; j < of.cols; j = next_vector(j, kPixels, of.cols)) {
      const float* plane = of.planes + (i * of.row_step * of.plane_cols + j * kStep) * kSide;
      for (Index c = 0; c < of.channels;
           c = next_vector(c, kSide, of.channels), plane += of.plane_size) {
        Sums<F, float, 1, kPixels> sums;
        for (const conv::Term* term = of.terms; term != of.terms + of.depth; ++term) {
          const auto weight = F::load(of.weights + term->weight + c);
          const float* from = plane + term->plane;
          opaque(from);
          GT_UNROLL
          for (int p = 0; p < kPixels; ++p)
            F::multiply_add_loaded(sums.of[0][p], weight, from + p * kSide * kStep);
        }
        const auto bias = F::load(of.bias + c);
        T* to = reinterpret_cast<T*>(of.to) + i * of.to_row + j * of.to_col + c;
        GT_UNROLL
        for (int p = 0; p < kPixels; ++p, to += of.to_col)
          F::store(to, check(sums.of[0][p] + bias));
      }
    }
  }
  return check.passed();
}

template <class F, class T, int kStep>
bool depthwise_rows(const conv::Depthwise& of) {
  if (of.cols < 7) return depthwise_tiles<F, T, kStep, 1>(of);
  const bool seven_is_enough = (of.cols + 6) / 7 == (of.cols + 7) / 8;
  return seven_is_enough ? depthwise_tiles<F, T, kStep, 7>(of)
                         : depthwise_tiles<F, T, kStep, 8>(of);
}

template <class F, class T>
bool convolve_depthwise(const conv::Depthwise& of) {
  fill_depthwise_planes<F, T>(of);
  return of.col_step == 1 ? depthwise_rows<F, T, 1>(of) : depthwise_rows<F, T, 2>(of);
}

}  // namespace gt::simd
