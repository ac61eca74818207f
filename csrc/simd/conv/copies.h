// Between a convolution's tensors and its planes.
#pragma once

#include "simd/conv/steps.h"
#include "simd/packing/pack.h"

namespace gt::simd {

template <class V, int... kLane>
GT_INLINE V lane_numbers(std::integer_sequence<int, kLane...> /*lanes*/) {
  return V{kLane...};
}

// All bits in the first `count` lanes.
template <class F>
GT_INLINE typename F::Ints first_lanes(Index count) {
  using Ints = typename F::Ints;
  return lane_numbers<Ints>(std::make_integer_sequence<int, kCount<Ints>>{}) <
         static_cast<int>(count);
}

template <class F>
GT_INLINE typename F::Floats only(typename F::Ints lanes, typename F::Floats value) {
  return bits_as<typename F::Floats>(bits_as<typename F::Ints>(value) & lanes);
}

// A value less itself is zero unless it is an infinity or a NaN. Unlike a sum, an OR waits for
// nothing.
template <class F>
struct AllFinite {
  typename F::Ints bits{};

  GT_INLINE typename F::Floats operator()(typename F::Floats value) {
    bits |= bits_as<typename F::Ints>(value - value);  // NOLINT(misc-redundant-expression)
    return value;
  }
  GT_INLINE float operator()(float value) { return (*this)(value - typename F::Floats{})[0]; }
  [[nodiscard]] GT_INLINE bool passed() const { return total_of((bits & 0x7fffffff) != 0)[0] == 0; }
};

template <class F, int kStep, class T>
GT_INLINE typename F::Floats load_every(const T* from) {
  if constexpr (kStep == 1) {
    return F::load(from);
  } else {
    return every_other<0>(load_every<F, kStep / 2>(from),
                          load_every<F, kStep / 2>(from + kStep / 2 * kLanes<F, float>));
  }
}

template <class F, class T>
[[gnu::noinline]] void load_singly(const T* from, Index step, float* to, Index count) {
  for (Index j = 0; j < count; ++j) to[j] = widen(from[j * step]);
}

template <class F, class T, int kStep>
void load_along(const conv::Copy& given) {
  constexpr Index kSide = kLanes<F, float>;
  const conv::Copy of = given;
  const Index last = (of.cols - 1) / kSide * kSide;
  const auto lanes = first_lanes<F>(of.cols - last);
  const auto* const end = reinterpret_cast<const T*>(of.end);
  for (Index c = 0; c < of.channels; ++c) {
    const T* from = reinterpret_cast<const T*>(of.tensor) + c * of.channel;
    float* to = of.planes + c * of.plane_channel;
    for (Index i = 0; i < of.rows; ++i, from += of.row, to += of.plane_row) {
      for (Index j = 0; j < last; j += kSide)
        F::store(to + j, load_every<F, kStep>(from + j * kStep));
      if (end - from >= (last + kSide) * kStep) {
        F::store(to + last, only<F>(lanes, load_every<F, kStep>(from + last * kStep)));
      } else {
        load_singly<F>(from + last * kStep, kStep, to + last, of.cols - last);
      }
    }
  }
}

// The first `count` channels, which are the tensor's innermost dimension, a square at a time.
template <class F, class T>
void load_across(const conv::Copy& given, Index count) {
  constexpr Index kSide = kLanes<F, float>;
  const conv::Copy of = given;
  const auto* const end = reinterpret_cast<const T*>(of.end);
  for (Index i = 0; i < of.rows; ++i) {
    for (Index j = 0; j < of.cols; j += kSide) {
      const Index cols = lesser(kSide, of.cols - j);
      for (Index c = 0; c < count; c += kSide) {
        const T* from = reinterpret_cast<const T*>(of.tensor) + i * of.row + j * of.col + c;
        float* to = of.planes + c * of.plane_channel + i * of.plane_row + j;
        const Index channels = lesser(kSide, count - c);
        if (end - from < (cols - 1) * of.col + kSide) {
          for (Index v = 0; v < channels; ++v)
            load_singly<F>(from + v, of.col, to + v * of.plane_channel, cols);
          continue;
        }
        typename F::Floats square[kSide];
        GT_UNROLL
        for (int v = 0; v < kSide; ++v, from += of.col)
          square[v] = v < cols ? F::load(from) : typename F::Floats{};
        transpose(square);
        GT_UNROLL
        for (int v = 0; v < kSide; ++v, to += of.plane_channel) {
          if (v < channels) F::store(to, square[v]);
        }
      }
    }
  }
}

template <class F, class T>
void load_planes(const conv::Copy& of) {
  if (of.col == 1) return load_along<F, T, 1>(of);
  if (of.col == 2) return load_along<F, T, 2>(of);
  if (of.col == 4) return load_along<F, T, 4>(of);
  // A square costs more than a channel or two by themselves.
  const Index odd = of.channels % kLanes<F, float>;
  const Index in_squares = of.channel != 1 ? 0 : of.channels - (odd <= 2 ? odd : 0);
  if (in_squares > 0) load_across<F, T>(of, in_squares);
  for (Index c = in_squares; c < of.channels; ++c) {
    for (Index i = 0; i < of.rows; ++i) {
      load_singly<F>(reinterpret_cast<const T*>(of.tensor) + c * of.channel + i * of.row, of.col,
                     of.planes + c * of.plane_channel + i * of.plane_row, of.cols);
    }
  }
}

// Fewer than a vector.
template <class F, class T>
GT_INLINE void store_first(T* to, typename F::Floats value, Index count) {
  T all[kLanes<F, float>];
  F::store(all, value);
  const T* from = all;
  GT_UNROLL
  for (int bit = 3; bit >= 0; --bit) {
    const Index piece = Index{1} << bit;
    if (piece >= kLanes<F, float> || (count & piece) == 0) continue;
    std::memcpy(to, from, piece * sizeof(T));
    to += piece;
    from += piece;
  }
}

// A vector from each of kPhases planes, as so many vectors of neighbouring columns.
template <class F, int kPhases>
GT_INLINE void load_in_turn(const float* from, Index apart, typename F::Floats* to) {
  if constexpr (kPhases == 1) {
    to[0] = F::load(from);
  } else {
    typename F::Floats even[kPhases / 2];
    typename F::Floats odd[kPhases / 2];
    load_in_turn<F, kPhases / 2>(from, 2 * apart, even);
    load_in_turn<F, kPhases / 2>(from + apart, 2 * apart, odd);
    GT_UNROLL
    for (Index v = 0; v < kPhases / 2; ++v) {
      to[2 * v] = interleave<0>(even[v], odd[v]);
      to[2 * v + 1] = interleave<1>(even[v], odd[v]);
    }
  }
}

template <class F, class T, int kPhases>
bool store_along(const conv::Copy& given) {
  constexpr Index kSide = kLanes<F, float>;
  const conv::Copy of = given;
  const Index whole = of.cols / (kPhases * kSide) * (kPhases * kSide);
  const Index odd = of.cols % kSide;
  const auto lanes = first_lanes<F>(odd);
  // A row's last vector may run into the rows that are written after it.
  const Index overrunning = of.row == of.cols ? of.rows - (kSide - odd + of.cols - 1) / of.cols : 0;
  AllFinite<F> check;
  for (Index c = 0; c < of.channels; ++c) {
    const float bias = of.bias != nullptr ? of.bias[c] : 0;
    const float* from = of.planes + c * of.plane_channel;
    T* to = reinterpret_cast<T*>(of.tensor) + c * of.channel;
    for (Index i = 0; i < of.rows; ++i, from += of.plane_row, to += of.row) {
      typename F::Floats values[kPhases];
      for (Index j = 0; j < whole; j += kPhases * kSide) {
        load_in_turn<F, kPhases>(from + j / kPhases, of.plane_phase, values);
        GT_UNROLL
        for (int v = 0; v < kPhases; ++v) F::store(to + j + v * kSide, check(values[v] + bias));
      }
      if (whole == of.cols) continue;
      load_in_turn<F, kPhases>(from + whole / kPhases, of.plane_phase, values);
      const Index more = kPhases > 1 ? (of.cols - whole) / kSide : 0;
      for (Index v = 0; v < more; ++v) F::store(to + whole + v * kSide, check(values[v] + bias));
      if (odd == 0) continue;
      const auto last = check(only<F>(lanes, values[more] + bias));
      T* const place = to + of.cols - odd;
      i < overrunning ? F::store(place, last) : store_first<F>(place, last, odd);
    }
  }
  return check.passed();
}

// Of one phase, into a tensor whose channels come last.
template <class F, class T>
bool store_across(const conv::Copy& given) {
  constexpr Index kSide = kLanes<F, float>;
  const conv::Copy of = given;
  AllFinite<F> check;
  for (Index i = 0; i < of.rows; ++i) {
    for (Index j = 0; j < of.cols; j += kSide) {
      for (Index c = 0; c < of.channels; c = next_vector(c, kSide, of.channels)) {
        const float* from = of.planes + c * of.plane_channel + i * of.plane_row + j;
        T* to = reinterpret_cast<T*>(of.tensor) + i * of.row + j * of.col + c;
        typename F::Floats square[kSide];
        GT_UNROLL
        for (int v = 0; v < kSide; ++v, from += of.plane_channel) square[v] = F::load(from);
        transpose(square);
        const auto bias = of.bias != nullptr ? F::load(of.bias + c) : typename F::Floats{};
        GT_UNROLL
        for (int v = 0; v < kSide; ++v, to += of.col) {
          if (j + v < of.cols) F::store(to, check(square[v] + bias));
        }
      }
    }
  }
  return check.passed();
}

template <class F, class T>
bool store_singly(const conv::Copy& given) {
  const conv::Copy of = given;
  AllFinite<F> check;
  for (Index c = 0; c < of.channels; ++c) {
    const float bias = of.bias != nullptr ? of.bias[c] : 0;
    for (Index i = 0; i < of.rows; ++i) {
      const float* const from = of.planes + c * of.plane_channel + i * of.plane_row;
      T* const to = reinterpret_cast<T*>(of.tensor) + c * of.channel + i * of.row;
      for (Index j = 0; j < of.cols; ++j) to[j * of.col] = narrow<T>(check(from[j] + bias));
    }
  }
  return check.passed();
}

template <class F, class T>
bool store_planes(const conv::Copy& of) {
  if (of.col == 1 && of.phases == 1) return store_along<F, T, 1>(of);
  if (of.col == 1 && of.phases == 2) return store_along<F, T, 2>(of);
  if (of.col == 1 && of.phases == 4) return store_along<F, T, 4>(of);
  if (of.col == 1 && of.phases == 8) return store_along<F, T, 8>(of);
  const bool in_squares = of.channel == 1 && of.channels >= kLanes<F, float>;
  bool is_finite = true;
  for (Index phase = 0; phase < lesser(of.phases, of.cols); ++phase) {
    conv::Copy one = of;
    one.tensor += phase * of.col * Index{sizeof(T)};
    one.planes += phase * of.plane_phase;
    one.col *= of.phases;
    one.cols = (of.cols - phase + of.phases - 1) / of.phases;
    is_finite &= in_squares ? store_across<F, T>(one) : store_singly<F, T>(one);
  }
  return is_finite;
}

}  // namespace gt::simd
