// How a pass's output is cut into boxes, which are the pixels of one task.
//
// Each axis is counted in *units*. Gathering, a unit is one pixel of the output. Scattering, it is
// a stride of them, each in an *output phase* of its own, which only some taps reach. So no zero
// between an input's pixels is ever multiplied.
#pragma once

#include "ops/conv/pass.h"

namespace gt::conv {

// Along one axis, unit u reads the input at (u + shift) * step + origin + the offset of a phase.
struct Reach {
  Window window;
  bool scatters;
  Index step, origin, phases;
  Index halo;  // the largest shift
  Index out_phases, units;
  Index in_size;

  struct Tap {
    Index phase, shift, out_phase;
  };

  Reach(const Window& of, bool is_scattering, Index inputs, Index outputs);

  [[nodiscard]] Tap tap(Index index) const;
  [[nodiscard]] Index offset_of(Index phase) const { return phase * window.dilation % step; }
};

using Reaches = std::array<Reach, 3>;

Reaches reaches_of(const Pass& pass);
// A unit of the last two axes is then a tile of so many outputs, and its taps are that tile's
// inputs.
Reaches reaches_in_tiles(const Pass& pass, Index tile);

// A *sheet* is one unit of the first axis, in one image.
struct Box {
  Index sheet, sheets, row, rows, col, cols;
};

// Rows of a box lie `pitch` apart, and are multiplied as one long row. What that makes of the gaps
// between them is dropped.
class Boxes {
 public:
  // Of about so many units each.
  Boxes(const Reaches& reaches, Index batch, Index units, Index lanes);

  [[nodiscard]] Index count() const { return volume_of(parts_); }
  [[nodiscard]] Box at(Index index) const;
  [[nodiscard]] Box largest() const { return {0, most_[0], 0, most_[1], 0, most_[2]}; }
  [[nodiscard]] Index pitch() const { return pitch_; }
  // For one sheet.
  [[nodiscard]] Index vectors_in(const Box& box) const {
    return ceil_div((box.rows - 1) * pitch_ + box.cols, lanes_);
  }
  [[nodiscard]] Index floats_in(const Box& box) const {
    return box.sheets * vectors_in(box) * lanes_;
  }

 private:
  [[nodiscard]] Index best_rows(Index units) const;

  Index lanes_, pitch_;
  Triple all_, most_, parts_;  // of sheets, rows and columns
};

}  // namespace gt::conv
