// A micro-kernel: the functions that multiply one register tile, and what the loops around them
// (blocks.cpp, multiply.cpp, the planner) must know to feed them. Those loops are compiled once,
// and know types, tile sizes and packed layouts only from this record.
//
// Everything here is mere data, since it passes between files that are built with different
// flags. Strides count elements.
#pragma once

#include <cstdint>

#include "common/view.h"
#include "simd/weights.h"

namespace gt {

enum class Method : std::uint8_t {
  dot,         // b is read in place along k (nn.Linear's weights): a tile of dot products
  stream,      // b is read in place along n (mm's weights): a tile of outer products
  packed,      // the same tile over blocks of b that were converted and packed first
  quad,        // as `dot`, but with several rows of a in each vector
  transposed,  // b is read in place along k, and transposed in registers: `dot` for a reproducible
               // problem
};

constexpr bool reads_along_k(Method method) {
  return method == Method::dot || method == Method::quad;
}

constexpr int kMinWidth = 1;
constexpr int kMaxWidth = 4;
constexpr int kQuadWidth = 6;  // the only tile that is wider
constexpr int kTransposedWidth = 2;
constexpr int kCommonWidth = 3;  // every family has a `packed` kernel this wide for every type

// Part of one matrix.
struct Block {
  void* data;
  Index row;
  Index col;
};

// Where finished sums go: d = alpha * sums + beta * c.
struct Target {
  Block d;
  Block c;  // null when beta is 0, unless it holds the scales of int8 weights
  double alpha;
  double beta;
  bool rounds_product;  // to the type of d, before c is added
};

// One row of a packed block of a. Its element p is at start + p / grain * step + p % grain.
struct PackedRow {
  void* start;
  Index step;
  std::uint32_t offset;  // where an integer kernel's sums start, if it shifts the values of b
};

// The cache lines of a later block, which the tiles prefetch a few at a time while they work.
struct Prefetcher {
  std::uintptr_t block;
  const Index* line;  // byte offsets into the block
  const Index* end;
  Index pace;  // lines at a time
};

// One call of a tile: a few rows of a, times one block of b.
struct Strip {
  const void* a;
  Index a_stride;  // between its rows, if it is read in place
  const PackedRow* rows;
  const void* b;   // for int4 weights that are read in place, their Int4Weights
  Index b_stride;  // between its columns (dot, transposed) or rows (stream)
  Index b_panel;   // between its panels, each as wide as a tile
  Index depth;
  Index segment;  // instructions after which a tile of outer products starts its sums afresh
  Index cols;
  void* sums;
  Index sums_stride;
  bool first;  // nothing is in `sums` yet
  bool near;   // prefetch just ahead of where b is read, and leave `prefetcher` alone
  bool fused;  // whole panels go straight to `target`, and only a ragged last one to `sums`
  Target target;
  Prefetcher prefetcher;
};

using Tile = void (*)(Strip& strip);
using Finish = void (*)(const Target& to, const void* sums, Index stride, Index rows, Index cols);

// For one way of reading b. Each is a list by height, from one row up.
struct Tiles {
  const Tile* a_packed = nullptr;
  const Tile* a_in_place = nullptr;  // null if a must always be packed
};

struct MicroKernel {
  // The plans and problems that it serves.
  Method method;
  int width;
  bool pairs;
  DType operand;  // the type of a
  Weights weights;
  // Only of those that serve the reproducible mode in pairs: whether it can, with an operand's
  // values.
  bool (*keeps_order)(const View& operand, Index batches, Index rows, Index cols);

  DType packed;
  DType accumulator;

  int rows;      // in the tallest tile
  int row_unit;  // a tile has a multiple of this many, and a list of tiles only those heights
  int cols;      // in a tile
  int lanes;     // sums in a vector

  // How many steps of k an instruction takes into each sum: 1, 2, 4 or 8. Those lie side by
  // side when packed, and packing fills the last group up with zeros.
  int steps;
  double cost;  // of that instruction, where a multiply-add of floats costs 1
  int grain;    // steps of k that a packed row of a has in one piece
  int run;      // steps of k between two turns of the prefetcher; a multiple of `grain`

  void (*pack_a)(const Block& from, Index rows, Index depth, PackedRow* to);
  // Writes panels of `cols` columns, one after the other. Null for `dot` and `quad`. The data of
  // int4 weights is their Int4Weights.
  void (*pack_b)(const Block& from, Index depth, Index cols, void* to);
  Tiles b_in_place;  // all but `packed`
  Tiles b_packed;    // `packed`, and the ragged last panel of `stream` and `transposed`
  bool fuses;        // whether the tiles honour Strip::fused

  Finish finish;
  Finish finish_partial;  // to a target of the accumulator type
};

}  // namespace gt
