// The online softmax: each block of scores is weighed against the highest score so far, and what
// was summed before shrinks when that rises. A NaN among the scores always reaches the total.
#pragma once

#include "simd/attention/copies.h"
#include "simd/attention/products.h"

namespace gt::simd {

constexpr float kHidden = -__builtin_inff();

template <class F>
using Ints = typename VectorOf<std::int32_t, F::kBytes>::Type;

// The lowest power's coefficient comes first.
template <class F, class... Higher>
GT_INLINE Vec<F, float> polynomial(Vec<F, float> x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return lowest - Vec<F, float>{};
  } else {
    return fused<F>(polynomial<F>(x, higher...), x, lowest);
  }
}

// e^x for x up to 89, with a relative error of at most 3e-7 + 1.3e-7 * |x|, in any rounding mode.
// Below -80 it is 0, which keeps slow denormals out of the products.
template <class F>
GT_INLINE Vec<F, float> exponential(Vec<F, float> x) {
  using V = Vec<F, float>;
  const auto exponent = __builtin_convertvector(fused<F>(x, 1.44269504F, 127.5F), Ints<F>);
  const V rest = fused<F>(__builtin_convertvector(exponent, V) - 127, -0.693147181F, x);
  const V power = polynomial<F>(rest, 1.F, 0.999999707F, 0.499991492F, 0.166676366F, 0.0418979761F,
                                0.00829030621F);
  return x < -80 ? V{} : power * bits_as<V>(bits_as<typename F::Words>(exponent) << 23U);
}

// For x of about 1 or more, by the series of 2 atanh((x - 1) / (x + 1)).
template <class F>
GT_INLINE Vec<F, float> logarithm(Vec<F, float> x) {
  using V = Vec<F, float>;
  using Words = typename F::Words;
  const Ints<F> exponent = bits_as<Ints<F>>(bits_as<Words>(x) - 0x3f3504f3U) >> 23;  // of 1/sqrt(2)
  const V rest = bits_as<V>(bits_as<Words>(x) - (bits_as<Words>(exponent) << 23U));
  const V ratio = (rest - 1) / (rest + 1);
  const V series = polynomial<F>(ratio * ratio, 2.F, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9);
  return fused<F>(series, ratio, __builtin_convertvector(exponent, V) * 0.693147181F);
}

template <class V>
GT_INLINE V higher(V a, V b) {
  return a > b ? a : b;
}

// What scores are measured from. While all are hidden, any finite value gives weights of 0.
template <class V>
GT_INLINE V level_of(V highest) {
  return highest == kHidden ? V{} : highest;
}

template <class F>
void hide(attention::Floats scores, Index keys, Index vectors, Index first_key,
          const int* positions) {
  using V = Vec<F, float>;
  for (Index v = 0; v < vectors * kCount<V>; v += kCount<V>) {
    const auto last = read<Ints<F>>(positions + v);
    for (Index j = keys - 1; j >= 0 && first_key + j > positions[v]; --j) {
      float* const at = scores.data + j * scores.stride + v;
      F::store(at, last < static_cast<int>(first_key + j) ? kHidden - V{} : F::load(at));
    }
  }
}

template <class F, int kVectors>
void weigh_vectors(attention::Floats scores, Index keys, attention::Softmax state) {
  using V = Vec<F, float>;
  V level[kVectors];
  V total[kVectors] = {};
  float* const end = scores.data + keys * scores.stride;
  GT_UNROLL
  for (int v = 0; v < kVectors; ++v) level[v] = F::load(state.highest + v * kCount<V>);
  for (const float* row = scores.data; row != end; row += scores.stride) {
    GT_UNROLL
    for (int v = 0; v < kVectors; ++v) level[v] = higher(level[v], F::load(row + v * kCount<V>));
  }
  GT_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const V before = F::load(state.highest + v * kCount<V>);
    F::store(state.highest + v * kCount<V>, level[v]);
    level[v] = level_of(level[v]);
    F::store(state.keep + v * kCount<V>, exponential<F>(before - level[v]));
  }
  for (float* row = scores.data; row != end; row += scores.stride) {
    GT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const V weight = exponential<F>(F::load(row + v * kCount<V>) - level[v]);
      total[v] += weight;
      F::store(row + v * kCount<V>, weight);
    }
  }
  GT_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    float* const at = state.total + v * kCount<V>;
    F::store(at, fused<F>(F::load(at), F::load(state.keep + v * kCount<V>), total[v]));
  }
}

template <class F>
void weigh_transposed(attention::Floats scores, Index keys, Index vectors,
                      attention::Softmax state) {
  with_width(vectors, [&](auto width) { weigh_vectors<F, width>(scores, keys, state); });
}

template <class F>
void weigh_back(attention::Floats scores, float* grads, Index keys, Index vectors,
                const float* logsumexp, const float* expected) {
  using V = Vec<F, float>;
  for (Index v = 0; v < vectors * kCount<V>; v += kCount<V>) {
    const V level = F::load(logsumexp + v);
    const V mean = F::load(expected + v);
    for (Index at = v; at < keys * scores.stride; at += scores.stride) {
      const V x = F::load(scores.data + at) - level;
      const V weight = exponential<F>(x > 89 ? 89 - V{} : x);  // which is infinite
      F::store(scores.data + at, weight);
      F::store(grads + at, weight * (F::load(grads + at) - mean));
    }
  }
}

template <class F>
void weigh(float* scores, Index keys, attention::Softmax state, float* sums, Index vectors) {
  using V = Vec<F, float>;
  for (Index j = keys; j % kCount<V> != 0; ++j) scores[j] = kHidden;
  const V before = *state.highest - V{};
  V level = before;
  for (Index j = 0; j < keys; j += kCount<V>) level = higher(level, F::load(scores + j));
  level = across_lanes(level, [](V a, V b) { return higher(a, b); });
  *state.highest = level[0];
  level = level_of(level);
  V total{};
  for (Index j = 0; j < keys; j += kCount<V>) {
    const V weight = exponential<F>(F::load(scores + j) - level);
    total += weight;
    F::store(scores + j, weight);
  }
  const V keep = exponential<F>(before - level);
  *state.keep = keep[0];
  *state.total = *state.total * keep[0] + across_lanes(total, [](V a, V b) { return a + b; })[0];
  for (Index p = 0; p < vectors * kCount<V>; p += kCount<V>) {
    F::store(sums + p, F::load(sums + p) * keep);
  }
}

template <class F>
void conclude(attention::Softmax state, Index count) {
  using V = Vec<F, float>;
  for (Index i = 0; i < count; i += kCount<V>) {
    const V total = F::load(state.total + i);
    F::store(state.highest + i,
             total == 0 ? V{} : F::load(state.highest + i) + logarithm<F>(total));
    F::store(state.total + i, total == 0 ? V{} : 1 / total);
  }
}

}  // namespace gt::simd
