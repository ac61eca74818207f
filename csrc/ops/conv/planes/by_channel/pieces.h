// Winograd's algorithm for other kernels than 3x3, and for strides.
//
// Along one axis, the taps that reach an output phase fall into chains that read evenly spaced
// inputs. Those are cut into *pieces* of up to three taps. For a tile of two outputs, a piece of n
// taps needs n + 1 multiplies and not 2n, and mixes only inputs that the output itself sees. The
// products of all pieces are summed before they are transformed.
#pragma once

#include "ops/conv/planes/boxes.h"

namespace gt::conv {

struct Piece {
  Index taps;
  Index first_tap;
  Index offset;  // of its first input, from `PiecedAxis::origin`

  // Which of a phase's sums a part goes to, if the phase's longest piece has so many taps.
  [[nodiscard]] Index sum_of(Index part, Index longest) const {
    return part == taps ? longest : part;
  }
};

// The axis is counted in *spans* of `tile * weave` units. A span has `weave` tiles, each with units
// that lie `weave` apart, which is how a dilated kernel's neighbouring outputs share their inputs.
struct PiecedAxis {
  // A single pixel has a tile of one output, and a piece that counts as having no taps.
  PiecedAxis(const Pass& pass, int axis);

  [[nodiscard]] Index pieces(Index phase) const;
  // The longest comes first.
  [[nodiscard]] Piece piece(Index phase, Index index) const;
  // Of all phases together, for one tile.
  [[nodiscard]] Index multiplies() const;

  [[nodiscard]] Index first_input(Index span) const { return span * span_step() + reach.origin; }
  [[nodiscard]] Index span_step() const { return tile * weave * reach.step; }
  [[nodiscard]] Index inputs_of(Index count) const;

  Reach reach;
  Index tile, weave, spans;
  Index tap_step;    // within a piece
  Index input_step;  // the same

 private:
  [[nodiscard]] Index taps_from(Index first) const {
    return ceil_div(reach.window.kernel - first, reach.window.stride);
  }
};

// The most input channels that are multiplied at once.
Index inputs_in_block_of_pieces(const Pass& pass);

// How many times fewer multiplies the pieces take, or 0 if they cannot take this pass.
double saving_of_pieces(const Pass& pass);

// Whether that is likely to outweigh their transforms.
bool are_pieces_likely(const Pass& pass);

}  // namespace gt::conv
