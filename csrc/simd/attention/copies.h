// Between the rows of attention's operands and its working memory.
#pragma once

#include "simd/attention/steps.h"
#include "simd/packing/pack.h"

namespace gt::simd {

template <class T>
GT_INLINE T* row_of(const attention::Rows& rows, Index i) {
  return reinterpret_cast<T*>(rows.at[i]) + rows.first * rows.step;
}

// A value times 0 is NaN unless the value is finite, and a sum keeps that.
template <class F>
struct FiniteCheck {
  using V = Vec<F, float>;
  V sum{};

  GT_INLINE V operator()(V value) {
    sum += value * 0;
    return value;
  }
  GT_INLINE float operator()(float value) {
    sum += value * 0;
    return value;
  }
  [[nodiscard]] bool passed() const { return total_of(sum)[0] == 0; }
};

template <class F, class T>
void load_rows(const attention::Rows& rows, float factor, bool adds, attention::Floats to) {
  constexpr Index kStep = kLanes<F, float>;
  const attention::Rows from = rows;
  const Index whole = from.step == 1 ? from.cols / kStep * kStep : 0;
  for (Index i = 0; i < from.count; ++i) {
    const T* const source = row_of<T>(from, i);
    float* const target = to.data + i * to.stride;
    for (Index j = 0; j < whole; j += kStep) {
      const auto value = F::load(source + j) * factor;
      F::store(target + j, adds ? value + F::load(target + j) : value);
    }
    if (whole == from.cols) continue;
    if (!adds) F::store(target + (from.cols - 1) / kStep * kStep, Vec<F, float>{});
    if (!adds && whole > 0) {
      F::store(target + from.cols - kStep, F::load(source + from.cols - kStep) * factor);
      continue;
    }
    for (Index j = whole; j < from.cols; ++j) {
      target[j] = widen(source[j * from.step]) * factor + (adds ? target[j] : 0);
    }
  }
}

template <class F, class T>
void load_transposed(const attention::Rows& rows, float factor, bool adds, attention::Floats to) {
  constexpr Index kStep = kLanes<F, float>;
  const attention::Rows from = rows;
  for (Index i = 0; i < from.count; i += kStep) {
    const auto put = [&](Index j, Vec<F, float> value) __attribute__((always_inline)) {
      float* const target = to.data + j * to.stride + i;
      F::store(target, adds ? value * factor + F::load(target) : value * factor);
    };
    bool is_one_row = true;  // as a padding mask is
    for (int v = 1; v < kStep && is_one_row; ++v) is_one_row = from.at[i + v] == from.at[i];
    if (is_one_row) {
      const T* const row = row_of<T>(from, i);
      for (Index j = 0; j < from.cols; ++j) put(j, widen(row[j * from.step]) - Vec<F, float>{});
      continue;
    }
    if (from.step != 1 || from.cols < kStep) {
      Vec<F, float> column{};
      for (Index j = 0; j < from.cols; ++j) {
        for (int v = 0; v < kStep && (j == 0 || from.step != 0); ++v) {
          column[v] = widen(row_of<T>(from, i + v)[j * from.step]);
        }
        put(j, column);
      }
      continue;
    }
    for (Index done = 0; done < from.cols; done += kStep) {
      const Index j = lesser(done, from.cols - kStep);  // a ragged end steps back
      Vec<F, float> square[kStep];
      GT_UNROLL
      for (int v = 0; v < kStep; ++v) {
        square[v] = F::load(reinterpret_cast<const T*>(from.at[i + v]) + from.first + j);
      }
      transpose(square);
      GT_UNROLL
      for (int v = 0; v < kStep; ++v) {
        if (j + v >= done) put(j + v, square[v]);
      }
    }
  }
}

// Rounds halves away from zero. A NaN may be lost, but not one that was a bfloat16, and that of a
// weight has already reached its query's total.
template <class F>
void pair_rows(attention::Floats of, Index rows, Index vectors) {
  using Words = typename F::Words;
  for (Index i = 0; i < rows; i += 2) {
    const float* const from = of.data + i * of.stride;
    float* const to = of.data + i / 2 * of.stride;
    for (Index j = 0; j < vectors * kCount<Words>; j += kCount<Words>) {
      const Words second = i + 1 < rows ? read<Words>(from + of.stride + j) : Words{};
      write(to + j, (read<Words>(from + j) + 0x8000U) >> 16U | ((second + 0x8000U) & 0xffff0000U));
    }
  }
}

template <class F, class T>
bool store_rows(attention::Floats from, const float* factors, const attention::Rows& rows) {
  constexpr Index kStep = kLanes<F, float>;
  const attention::Rows to = rows;
  FiniteCheck<F> check;
  for (Index i = 0; i < to.count; ++i) {
    const float* const source = from.data + i * from.stride;
    T* const target = row_of<T>(to, i);
    const float factor = factors[i];
    if (to.cols < kStep) {
      for (Index j = 0; j < to.cols; ++j) target[j] = narrow<T>(check(source[j] * factor));
      continue;
    }
    for (Index j = 0; j < to.cols; j = next_vector(j, kStep, to.cols)) {
      F::store(target + j, check(F::load(source + j) * factor));
    }
  }
  return check.passed();
}

// Adding 0 leaves one kind of zero, whatever hidden keys have done to its sign.
template <class F, class T>
bool store_transposed(attention::Floats from, const float* factors, const attention::Rows& rows) {
  constexpr Index kStep = kLanes<F, float>;
  const attention::Rows to = rows;
  FiniteCheck<F> check;
  if (to.cols < kStep) {
    for (Index i = 0; i < to.count; ++i) {
      for (Index j = 0; j < to.cols; ++j) {
        row_of<T>(to, i)[j] =
            narrow<T>(check(fused<F>(from.data[j * from.stride + i], factors[i], 0.F)));
      }
    }
    return check.passed();
  }
  for (Index i = 0; i < to.count; i += kStep) {
    for (Index j = 0; j < to.cols; j = next_vector(j, kStep, to.cols)) {
      Vec<F, float> square[kStep];
      GT_UNROLL
      for (int v = 0; v < kStep; ++v) square[v] = F::load(from.data + (j + v) * from.stride + i);
      transpose(square);
      GT_UNROLL
      for (int v = 0; v < kStep; ++v) {
        if (i + v >= to.count) continue;
        F::store(reinterpret_cast<T*>(to.at[i + v]) + to.first + j,
                 check(fused<F>(square[v], factors[i + v], 0.F)));
      }
    }
  }
  return check.passed();
}

template <class F, class T>
attention::Extremes extremes(const attention::Rows& of, std::uint32_t kept) {
  using Words = typename F::Words;
  constexpr Index kStep = kLanes<F, float>;
  const auto lower = [](Words a, Words b) { return a < b ? a : b; };
  const auto higher = [](Words a, Words b) { return a > b ? a : b; };
  Words low = ~Words{};
  Words high{};
  const auto take = [&](Words bits) __attribute__((always_inline)) {
    low = lower(low, bits & kept);
    high = higher(high, bits & kept);
  };
  const Index cols = of.step == 0 ? 1 : of.cols;
  for (Index i = 0; i < of.count; ++i) {
    if (i > 0 && of.at[i] == of.at[i - 1]) continue;
    const T* const row = row_of<T>(of, i);
    if (cols < kStep) {
      for (Index j = 0; j < cols; ++j) take(Words{} + bits_as<std::uint32_t>(widen(row[j])));
      continue;
    }
    for (Index j = 0; j < cols - kStep; j += kStep) take(bits_as<Words>(F::load(row + j)));
    take(bits_as<Words>(F::load(row + cols - kStep)));
  }
  return {across_lanes(low, lower)[0], across_lanes(high, higher)[0]};
}

}  // namespace gt::simd
