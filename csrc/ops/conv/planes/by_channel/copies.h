// Copies between tensors and float32 blocks whose channels come last.
#pragma once

#include "ops/conv/planes/planes.h"

namespace gt::conv {

struct Rectangle {
  Index top, left, rows, cols;
};

// [row][column][channel], for part of one image with its padding.
class PaddedPixels {
 public:
  // For at most so many of each.
  PaddedPixels(const Steps& steps, const Pass& pass, const Side& side, Index rows, Index cols,
               Index channels, Arena& arena);

  void fill(Index image, Index first_channel, Index channels, const Rectangle& part);

  [[nodiscard]] const float* data() const { return data_; }

  const Index col, row;  // its strides

 private:
  const Steps& steps_;
  const Pass& pass_;
  const Side& side_;
  Index floats_;
  float* data_;
  std::array<Index, 4> padding_{-1};  // of the last part, whose zeros serve one that is alike
};

// [input channel][tap][output channel], for a block of the weight.
class TapBlock {
 public:
  // For at most so many channels. Those of the output are whole vectors.
  TapBlock(const Steps& steps, const Pass& pass, Index outs, Index ins, Arena& arena);

  // `first` is the block's place in the weight.
  void fill(Index first, Index outs, Index ins) const;

  [[nodiscard]] const float* data() const { return data_; }

  const Index tap, channel;  // its strides

 private:
  const Steps& steps_;
  const Pass& pass_;
  float* data_;
};

// [row][column][channel], on their way to the output.
struct Finished {
  float* data;
  Index row, col;  // its strides
  Index channels;
};

// The part's rows lie `rows_apart` in the output. False if a value is not finite.
bool write_pixels(const Steps& steps, const Pass& pass, const Finished& from, Index image,
                  Index first_channel, const Rectangle& part, Index rows_apart = 1);

}  // namespace gt::conv
