// Packing rows of a as tiles of words, with their outliers apart.
//
// S is a tile's shape: see tile.h.
#pragma once

#include "simd/int16/lines.h"

namespace gt::simd {

// A line is searched if one element has the first share of its squares. Those with the second are
// its outliers, if they leave at most the third to all the others.
constexpr float kSuspectShare = 1.F / 8;
constexpr float kOutlierShare = 1.F / 16;
constexpr float kShareOfTheRest = 0.6F;
constexpr int kMostSearches = 3;

// What is left of a line without its outliers, which are those above `limit`.
struct Rest {
  float squares;
  float largest;
  float limit = __builtin_inff();
};

template <class F>
GT_INLINE typename F::Floats up_to(float limit, typename F::Floats value) {
  return bits_as<typename F::Floats>(size_bits<F>(value)) > limit ? typename F::Floats{} : value;
}

// Returns how many it has written.
template <class F, class T>
int find_outliers(const T* line, Index groups, Rest& rest, int row, int16::Outlier* to) {
  using V = typename F::Floats;
  using Ints = typename F::Ints;
  constexpr Index kSide = kCount<V>;
  Ints in_lane{};
  for (int search = 0; search < kMostSearches; ++search) {
    if (!(rest.largest * rest.largest > kSuspectShare * rest.squares)) break;
    const float limit = F::square_root(rest.squares * kOutlierShare - V{})[0];
    Ints found{};
    const Measures<F> others = measure<F>(2 * groups, [&](Index i) __attribute__((always_inline)) {
      const V value = F::load(line + i * kSide);
      found -= bits_as<V>(size_bits<F>(value)) > limit;
      return up_to<F>(limit, value);
    });
    const float squares = total_of(others.squares)[0];
    if (squares > kShareOfTheRest * rest.squares || total_of(found)[0] > int16::kMostOutliers)
      break;
    const Ints largest = across_lanes(
        others.largest, [](Ints a, Ints b) __attribute__((always_inline)) { return larger(a, b); });
    rest = {squares, bits_as<V>(largest)[0], limit};
    in_lane = found;
  }
  int count = 0;
  for (Index lane = 0; lane < kSide; ++lane) {
    // Another thread may be writing the line, so the count is not trusted to be met.
    for (Index p = lane, left = in_lane[lane]; left > 0 && p < 2 * groups * kSide; p += kSide) {
      const float value = widen(line[p]);
      if (!(__builtin_fabsf(value) > rest.limit)) continue;
      to[count++] = {value, static_cast<std::int16_t>(row), static_cast<std::int16_t>(p)};
      --left;
    }
  }
  return count;
}

template <class S>
GT_INLINE std::uint32_t* words_of(char* tile) {
  return reinterpret_cast<std::uint32_t*>(tile + sizeof(int16::TileHead));
}

template <class S>
GT_INLINE int16::Outlier* outliers_of(char* tile, Index groups) {
  return reinterpret_cast<int16::Outlier*>(words_of<S>(tile) + groups * S::kRows * S::kSide);
}

template <class S>
GT_INLINE char* tile_with(const int16::Tiles& tiles, Index row) {
  return tiles.first + row / S::kRows * tiles.bytes;
}

template <class S>
GT_INLINE int16::TileHead& head_of(char* tile) {
  return *reinterpret_cast<int16::TileHead*>(tile);
}

// `words_at(group)` makes the row's words.
template <class S, class Make>
GT_INLINE void write_row(const int16::Tiles& to, Index row, float step, const Make& words_at) {
  using F = typename S::Family;
  using Words = typename F::Words;
  char* const tile = tile_with<S>(to, row);
  std::uint32_t* place = words_of<S>(tile) + row % S::kRows * S::kSide;
  Words own{};
  for (Index group = 0, groups = to.groups; group < groups; ++group, place += S::kRows * S::kSide) {
    const Words words = words_at(group);
    write(place, words);
    if constexpr (S::kCrossed) {
      using Longs = typename VectorOf<std::uint64_t, F::kBytes>::Type;
      F::multiply_add_shorts(own, words, bits_as<Words>(bits_as<Longs>(words) >> 32U));
    }
  }
  head_of<S>(tile).steps[row % S::kRows] = step;
  head_of<S>(tile).offsets[row % S::kRows] = -total_of(own)[0];
}

// Up to a vector of contiguous lines, in whole groups, which become the rows from `first_row`.
template <class S, class T>
bool pack_lines(const T* first, Index apart, Index count, Index first_row, bool keeps_outliers,
                const int16::Tiles& to) {
  using F = typename S::Family;
  using V = typename F::Floats;
  Measures<F> lines = measure_lines<F>(first, apart, count, to.groups);
  if (!lines.can_be_scaled()) return false;
  V limits = __builtin_inff() - V{};
  const auto largest = bits_as<V>(lines.largest);
  const auto is_suspect = largest * largest > kSuspectShare * lines.squares;
  if (keeps_outliers && total_of(is_suspect)[0] != 0) {
    for (Index line = 0; line < count; ++line) {
      if (is_suspect[line] == 0) continue;
      char* const tile = tile_with<S>(to, first_row + line);
      int& outliers = head_of<S>(tile).outliers;
      Rest rest{lines.squares[line], largest[line]};
      outliers += find_outliers<F>(first + line * apart, to.groups, rest,
                                   static_cast<int>((first_row + line) % S::kRows),
                                   outliers_of<S>(tile, to.groups) + outliers);
      lines.squares[line] = rest.squares;
      lines.largest[line] = bits_as<std::int32_t>(rest.largest);
      limits[line] = rest.limit;
    }
    if (!lines.can_be_scaled()) return false;
  }
  const V steps = lines.steps();
  const V factors = inverse_or_zero(steps);
  for (Index line = 0; line < count; ++line) {
    const T* const from = first + line * apart;
    const float factor = factors[line];
    const float limit = limits[line];
    if (limit == __builtin_inff()) {
      write_row<S>(to, first_row + line, steps[line],
                   [&](Index group) __attribute__((always_inline)) {
                     return group_to_words<F>(from + 2 * group * S::kSide, factor);
                   });
      continue;
    }
    write_row<S>(to, first_row + line, steps[line],
                 [&](Index group) __attribute__((always_inline)) {
                   const T* const both = from + 2 * group * S::kSide;
                   return to_words<F>(up_to<F>(limit, F::load(both)), factor,
                                      up_to<F>(limit, F::load(both + S::kSide)), factor);
                 });
  }
  return true;
}

// Zeros fill the last tile up.
template <class S>
void begin_tiles(const int16::Tiles& to, Index rows) {
  for (Index row = 0; row < rows; row += S::kRows) head_of<S>(tile_with<S>(to, row)).outliers = 0;
  for (Index row = rows; row % S::kRows != 0; ++row)
    write_row<S>(to, row, 0, [](Index /*group*/) { return typename S::Family::Words{}; });
}

template <class S, class T>
bool pack_int16_rows(const Block& block, Index rows, Index depth, bool keeps_outliers,
                     const int16::Tiles& to, float* room) {
  const auto from = matrix_of<const T>(block);
  const Index padded = 2 * S::kSide * to.groups;
  const bool is_in_place = from.col == 1 && depth == padded;
  if (depth < padded) std::memset(room, 0, S::kSide * padded * sizeof(float));
  begin_tiles<S>(to, rows);
  for (Index i = 0; i < rows; i += S::kSide) {
    const Index count = lesser(S::kSide, rows - i);
    if (!is_in_place) pack<typename S::Family>(from.from(i, 0), count, depth, room, padded);
    if (!(is_in_place ? pack_lines<S, T>(from.at(i, 0), from.row, count, i, keeps_outliers, to)
                      : pack_lines<S, float>(room, padded, count, i, keeps_outliers, to))) {
      return false;
    }
  }
  return true;
}

}  // namespace gt::simd
