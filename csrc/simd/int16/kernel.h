// Multiplying floats as 16-bit integers, for precision="high". docs/reference/precision.md states
// the arithmetic and its bound. Like a micro-kernel's record, everything here is mere data.
//
// A *line* is one row of a, or one column of b, within one block of the depth. Each has a *step*,
// and its elements are rounded to whole multiples of that. Two of them share a 32-bit *word*.
#pragma once

#include <cstdint>

#include "simd/attention/steps.h"
#include "simd/microkernel.h"

namespace gt::int16 {

constexpr Index kDeepest = 384;  // block. The error grows with the square root of its depth.
constexpr Index kDepthUnit = 32;

// In steps. By Cauchy-Schwarz no sum of products then leaves 32 bits, and no sum of two elements
// leaves 16, in any rounding mode.
constexpr float kLongestLine = 46000;
constexpr float kLargestElement = 16380;

// Attention rounds each value's row to this many steps of its own, so that no key can change
// another's precision. One query's weights in a block then come to at most kMostWeight steps.
constexpr float kLargestValue = 6000;
constexpr float kMostWeight = 357000;
constexpr Index kMostKeys = 128;  // in a block

constexpr int kTallestTile = 8;
constexpr int kMostOutliers = 12;  // in a line of a

// An element that would make its line's step too coarse for the others. It stays a float.
struct Outlier {
  float value;
  std::int16_t row;  // in its tile
  std::int16_t place;
};

// A packed tile of a starts with this. Its words follow, a vector from each row in turn, and then
// its outliers.
struct alignas(64) TileHead {
  float steps[kTallestTile];
  std::uint32_t offsets[kTallestTile];  // where a crossed tile's sums start
  int outliers;
};

// A packed panel of b has its steps, its offsets, and then its words: a row of `cols` for each.
constexpr Index kPanelHeadRows = 2;

// Where packed tiles lie, and how deep they are.
struct Tiles {
  char* first;
  Index bytes;  // from one to the next
  Index groups;
};

// Some tiles of a, times one panel of b.
struct Product {
  Tiles a;
  Index tiles;
  const void* b;
  Index groups;  // that are multiplied. The tiles' offsets must be for so many.
  float* sums;
  Index sums_stride;
  bool first;             // nothing is in `sums` yet
  Index fused_tiles = 0;  // so many go straight to `target`, whose rows are contiguous
  Target target{};
  Prefetcher prefetcher{};
  // For outliers: the panel as it was before packing, and a place for its rows as float32.
  Block source{};
  Index source_cols = 0;
  float* exact_rows = nullptr;    // [kDeepest, cols]
  bool* has_exact_row = nullptr;  // [kDeepest]
};

// For operands of one type. Packing returns false if a line is not finite, or is too large or too
// small to scale. `room` is for a vector of lines, in float32.
struct TypedSteps {
  bool (*pack_a)(const Block& from, Index rows, Index depth, bool keeps_outliers, const Tiles& to,
                 float* room);
  bool (*pack_b)(const Block& from, Index depth, Index cols, void* panel, float* room);
  void (*multiply)(Product& product, Index vectors);
};

// A block of attention's values. `sizes` has each key's largest element, and `offsets` a row with
// the tiles' offsets for each number of groups.
struct Values {
  Tiles tiles;
  float* sizes;
  std::uint32_t* offsets;
};

struct Kernel {
  // A crossed tile halves its multiplies by Winograd's inner product, which has the same result:
  // a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1. AMD's cores can add twice as fast as they
  // multiply.
  bool is_crossed;
  int rows;
  int cols;
  int lanes;            // words in a vector, which holds one *group* of the depth
  double gain;          // over float32, that can be expected on large matrices
  TypedSteps typed[3];  // by DType

  // Each row of `from` is a key's, in whole vectors. There must be room up to a whole group.
  bool (*pack_values)(attention::Floats from, Index keys, Index head_size, const Values& to);
  // From a softmax's transposed weights, which it spoils.
  void (*pack_weights)(attention::Floats from, Index keys, Index vectors, const float* sizes,
                       void* panel);
  // Multiplies each column by its `keep`.
  void (*shrink)(attention::Floats sums, Index rows, Index vectors, const float* keep);
};

}  // namespace gt::int16
