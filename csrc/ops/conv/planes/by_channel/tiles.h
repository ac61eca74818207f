// Winograd's algorithm with a channel in each lane. A small image then wastes no lanes, and the
// weight's gradient can sum over the tiles with outer products. This file cuts the images into
// tiles, and transforms them.
#pragma once

#include "ops/conv/planes/by_channel/copies.h"
#include "ops/conv/planes/cutting.h"

namespace gt::conv {

constexpr Index kInsInBlock = 64;
constexpr Index kOutsInBlock = 48;
constexpr Index kTilesInGradientBox = 64;
constexpr Index kPartsOfSmallTile = 16;

// A box counts tiles, and its sheets are images.
class TileBoxes {
 public:
  // Of at most so many tiles each, which are `tile` outputs high and wide.
  TileBoxes(const Pass& pass, const Side& outputs, Index tile, Index tiles);
  // For so many images, rows and columns of tiles.
  TileBoxes(const Triple& all, Index tiles, Index tile = 2);

  [[nodiscard]] Index tile() const { return tile_; }
  [[nodiscard]] Index transformed_parts() const { return (tile_ + 2) * (tile_ + 2); }
  [[nodiscard]] Index count() const { return volume_of(parts_); }
  [[nodiscard]] Box at(Index index) const;
  [[nodiscard]] const Triple& most() const { return most_; }

 private:
  Index tile_;
  Triple all_, most_{}, parts_{};  // of images, rows and columns
};

// A task has a box, a group and up to `channels` of its output's channels.
Index count_tasks(const TileBoxes& boxes, const Pass& pass, Index channels);
Task task_at(Index index, const TileBoxes& boxes, const Pass& pass, Index channels);
// About `most` or fewer, in whole vectors, so that the workers are about equally busy.
Index channels_in_task(const Pass& pass, const TileBoxes& boxes, Index most, Index lanes,
                       Index workers);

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
  [[nodiscard]] Index row() const { return pixels_.col; }

 private:
  TileShape shape_;
  Index lanes_, tile_;
  PaddedPixels pixels_;
  Index part_;
  float* data_;
  std::array<Term, kMostParts> places_{};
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
