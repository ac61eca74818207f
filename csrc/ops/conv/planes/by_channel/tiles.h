// Winograd's algorithm with a channel in each lane. A small image then wastes no lanes, and the
// weight's gradient can sum over the tiles with outer products. This file cuts the images into
// tiles, and transforms them.
#pragma once

#include "ops/conv/planes/planes.h"

namespace gt::conv {

constexpr Index kMostParts = 36;  // of a transformed tile
constexpr Index kTilesInGradientBox = 64;

// A box counts tiles, and its sheets are images.
class TileBoxes {
 public:
  // Of at most so many tiles each, which are `tile` outputs high and wide.
  TileBoxes(const Pass& pass, const Side& outputs, Index tile, Index tiles);

  [[nodiscard]] Index tile() const { return tile_; }
  [[nodiscard]] Index transformed_parts() const { return (tile_ + 2) * (tile_ + 2); }
  [[nodiscard]] Index count() const { return volume_of(parts_); }
  [[nodiscard]] Box at(Index index) const;
  [[nodiscard]] const Triple& most() const { return most_; }

 private:
  Index tile_;
  Triple all_, most_{}, parts_{};  // of images, rows and columns
};

// Where a tile's pixels lie in a side of the pass, and what becomes of them.
struct TileShape {
  Index side;       // in pixels. Inputs have two more than outputs.
  Index top, left;  // of the first tile
  void (*transform)(const Transform& of);
};

// [part][tile][channel], for one box and one block of channels.
class Tiles {
 public:
  Tiles(const Steps& steps, const Pass& pass, const Side& side, const TileShape& shape,
        const TileBoxes& boxes, Index channels, Arena& arena);

  void fill(const Box& box, Index first_channel, Index channels);

  [[nodiscard]] const float* part(Index index) const { return data_ + index * part_; }
  // From one tile to the next.
  [[nodiscard]] Index row() const { return row_; }

 private:
  const Steps& steps_;
  const Pass& pass_;
  const Side& side_;
  TileShape shape_;
  Index tile_, row_, pitch_, part_, pixel_floats_;
  float* pixels_;  // of one image, with its padding: [row][column][channel]
  float* data_;
  std::array<Term, kMostParts> places_{};
  std::array<Index, 4> padding_{-1};  // of the last box, whose zeros serve one that is alike
};

inline Index tiles_in(const Box& box) { return box.sheets * box.rows * box.cols; }

inline Term term_at(Index weight, Index plane) {
  return {static_cast<std::int32_t>(weight), static_cast<std::int32_t>(plane)};
}

// The size of equal pieces of at most `most`, in whole vectors.
inline Index even_piece(Index all, Index most, Index lanes) {
  return round_up(ceil_div(all, ceil_div(all, most)), lanes);
}

}  // namespace gt::conv
