// The tile that reads int4 weights in place. It is fast for blocks in halves that are four vectors
// wide, which is how PyTorch packs them on x86.
#pragma once

#include "simd/packing/int4.h"
#include "simd/tiles/outer.h"

namespace gt::simd {

// One row of a, times a vector of columns in any layout.
template <class P>
void int4_dot(const Strip& strip, Index rows, Index i, Index j) {
  using F = typename P::Family;
  using T = typename P::Output;
  float* const kept = static_cast<float*>(strip.sums) + i * strip.sums_stride + j;
  const auto* const a = static_cast<const typename P::Packed*>(strip.a) + i * kInt4Grain;
  typename F::Floats sums[2] = {};  // they take turns
  each_row<F, T>(*static_cast<const Int4Weights*>(strip.b), strip.depth, j,
                 [&](Index p, auto weights) {
                   const float value = widen(a[(p & -kInt4Grain) * rows + (p & (kInt4Grain - 1))]);
                   const auto sum = sums[0] + value * weights;
                   sums[0] = sums[1];
                   sums[1] = sum;
                 });
  F::store(kept, F::load(kept) + sums[0] + sums[1]);
}

// One group of a whole block in halves, which is four vectors wide. Nothing is done for each weight
// but to convert and multiply it. A byte is 16 * high + low, so the sums of the high halves follow
// from those of the bytes and of the low halves. Scales and zeros are applied to the sums.
template <class F, class T, int kRows>
GT_INLINE void int4_group(const Strip& strip, const Int4Weights& b, Index p, Index end, Index j) {
  using V = typename F::Floats;
  constexpr Index kStep = kCount<V>;
  const auto* bytes =
      static_cast<const std::uint8_t*>(b.data) + (b.col + j) * (b.k / 2) + (b.row + p) * 2 * kStep;
  const float* a = static_cast<const float*>(strip.a) + p * kRows;
  const float* const first = a;
  V of_low[kRows][2] = {};
  V of_bytes[kRows][2] = {};
  for (Index left = end - p; left > 0; left -= kInt4Grain, a += (kRows - 1) * kInt4Grain) {
#pragma GCC unroll 1
    for (int done = 0; done < kInt4Grain; done += 4) {
      prefetch_near(bytes, 8 * kStep, kInt4Ahead);
      GT_UNROLL
      for (int turn = 0; turn < 4; ++turn, ++a) {
        GT_UNROLL
        for (int v = 0; v < 2; ++v, bytes += kStep) {
          const auto bits = F::load_ints(bytes);
          const V low = F::template low_int4<0>(bits);
          const V whole = __builtin_convertvector(bits, V);
          GT_UNROLL
          for (int i = 0; i < kRows; ++i) {
            const V value = a[i * kInt4Grain] - V{};
            F::multiply_add(of_low[i][v], value, low);
            F::multiply_add(of_bytes[i][v], value, whole);
          }
        }
      }
    }
  }
  V of_a[kRows] = {};
  GT_UNROLL
  for (int i = 0; i < kRows; ++i) {
    for (const float* at = first + i * kInt4Grain; at < a; at += kRows * kInt4Grain) {
      GT_UNROLL
      for (int v = 0; v < kInt4Grain; v += kStep) of_a[i] += F::load(at + v);
    }
    of_a[i] = total_of(of_a[i]);
  }
  GT_UNROLL
  for (int v = 0; v < 4; ++v) {
    const Scales<F, T> of(b, p, j + v * kStep);
    GT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const V sum = v < 2 ? of_low[i][v] : (of_bytes[i][v % 2] - of_low[i][v % 2]) * 0.0625F;
      float* const kept = static_cast<float*>(strip.sums) + i * strip.sums_stride + j + v * kStep;
      F::store(kept, F::load(kept) + ((sum - 8 * of_a[i]) * of.scale + of_a[i] * of.zero));
    }
  }
}

// A whole block in halves, for bfloat16 in pairs. Under the bits of 128, a weight q reads as
// exactly 128 + q, so one instruction converts it. Scales, zeros and the 128 are applied to each
// group's sums. The vectors hold the even columns of both halves, and then the odd ones.
template <class P, int kRows>
GT_INLINE void int4_pairs(const Strip& strip, const Int4Weights& b, Index j) {
  using F = typename P::Family;
  using V = typename F::Floats;
  using Words = typename F::Words;
  using Shorts = typename F::Shorts;
  constexpr Index kStep = kCount<V>;
  const auto* bytes =
      static_cast<const std::uint8_t*>(b.data) + (b.col + j) * (b.k / 2) + 2 * kStep * b.row;
  const auto* a = static_cast<const BFloat16*>(strip.a);
  V totals[kRows][4];
  std::memset(totals, 0, sizeof totals);
  for (Index p = 0, end = 0; p < strip.depth; p = end) {
    end = end_of_group(b, p, strip.depth);
    V of_a[round_up(kRows, 4)] = {};
    for (const BFloat16* at = a; at < a + (end - p) * kRows; at += kRows * kInt4Grain) {
      GT_UNROLL
      for (int v = 0; v < kRows * kInt4Grain; v += 2 * kStep)
        P::multiply_add(of_a[v / kInt4Grain], P::load(at + v), Words{} + 0x3f803f80U);  // ones
    }
    float a_totals[round_up(kRows, 4)];
    GT_UNROLL
    for (int i = 0; i < kRows; i += 4) {
      const V four = simd::totals(of_a + i);
      std::memcpy(a_totals + i, &four, 4 * sizeof(float));
    }
    const float* a_total = a_totals;
    opaque(a_total);  // so that they wait in memory
    Sums<F, float, kRows, 4> sums;
    for (Index left = end - p; left > 0; left -= kInt4Grain, a += (kRows - 1) * kInt4Grain) {
#pragma GCC unroll 1
      for (int done = 0; done < kInt4Grain; done += 2, a += 2, bytes += F::kBytes) {
        prefetch_near(bytes, F::kBytes, kInt4Ahead);
        const auto two_rows = read<Shorts>(bytes);
        const auto bits = bits_as<Words>(interleave_halves(two_rows));
        Words weights[4];
        GT_UNROLL
        for (unsigned v = 0; v < 4; ++v) weights[v] = (bits >> 4 * v & 0x000f000fU) | 0x43004300U;
        GT_UNROLL
        for (int i = 0; i < kRows; ++i) {
          const Words value = P::broadcast(a + i * kInt4Grain);
          GT_UNROLL
          for (int v = 0; v < 4; ++v) P::multiply_add(sums.of[i][v], value, weights[v]);
        }
      }
    }
    GT_UNROLL
    for (int v = 0; v < 4; ++v) {
      const BFloat16* const both = scales_at<BFloat16, 2 * kStep>(b, p, j + 2 * kStep * (v % 2));
      const Words low = P::load(both);
      const Words high = P::load(both + 2 * kStep);
      const Words own = v < 2 ? every_other<0>(low, high) : every_other<1>(low, high);
      const V scale = bits_as<V>(own << 16U);
      const V zero = bits_as<V>(own & 0xffff0000U) - (128 + 8) * scale;
      GT_UNROLL
      for (int i = 0; i < kRows; ++i)
        totals[i][v] = fused<F>(sums.of[i][v], scale, fused<F>(a_total[i], zero, totals[i][v]));
    }
  }
  for (int i = 0; i < kRows; ++i) {
    float* kept = static_cast<float*>(strip.sums) + i * strip.sums_stride + j;
    for (int v = 0; v < 2; ++v, kept += 2 * kStep) {
      const V even = totals[i][v];
      const V odd = totals[i][v + 2];
      F::store(kept, F::load(kept) + interleave<0>(even, odd));
      F::store(kept + kStep, F::load(kept + kStep) + interleave<1>(even, odd));
    }
  }
}

// An infinite or enormous value of a may give NaN where the weights themselves would not.
template <class P, int kRows>
void int4_tile(Strip& strip) {
  using F = typename P::Family;
  using T = typename P::Output;
  constexpr Index kBlock = 4 * kLanes<F, T>;
  const Int4Weights b = *static_cast<const Int4Weights*>(strip.b);
  for (Index i = 0; strip.first && i < kRows; ++i) {
    std::memset(static_cast<float*>(strip.sums) + i * strip.sums_stride, 0,
                strip.cols * sizeof(float));
  }
  Index j = 0;
  for (; b.halves && b.block == kBlock && j + kBlock <= strip.cols; j += kBlock) {
    if constexpr (P::kSteps == 2) {
      int4_pairs<P, kRows>(strip, b, j);
    } else {
      for (Index p = 0, end = 0; p < strip.depth; p = end) {
        end = end_of_group(b, p, strip.depth);
        int4_group<F, T, kRows>(strip, b, p, end, j);
      }
    }
  }
  for (; j < strip.cols; j += kLanes<F, T>) {
    for (Index i = 0; i < kRows; ++i) int4_dot<P>(strip, kRows, i, j);
  }
}

}  // namespace gt::simd
