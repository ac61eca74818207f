#include "ops/conv/planes/by_channel/pieces.h"

#include "ops/conv/planes/algorithms.h"
#include "ops/conv/planes/by_channel/tiles.h"

namespace gt::conv {
namespace {

constexpr Index kLongestPiece = 3;

}  // namespace

PiecedAxis::PiecedAxis(const Pass& pass, int axis)
    : reach(reaches_of(pass)[axis]),
      tile(axis == 1 && reach.window.is_pointwise() ? 1 : 2),
      weave(reach.window.dilation),
      spans(ceil_div(reach.units, tile * weave)),
      tap_step(pass.scatters ? -reach.window.stride : reach.window.stride),
      input_step(reach.step * weave) {}

// A chain's taps are a stride apart. Scattering, an output phase has one chain.
Index PiecedAxis::pieces(Index phase) const {
  const Window& of = reach.window;
  if (reach.scatters) return ceil_div(taps_from((phase + of.padding) % of.stride), kLongestPiece);
  Index count = 0;
  for (Index chain = 0; chain < of.stride; ++chain)
    count += ceil_div(taps_from(chain), kLongestPiece);
  return count;
}

Piece PiecedAxis::piece(Index phase, Index index) const {
  if (tile == 1) return {0, 0, 0};
  const Window& of = reach.window;
  const Index chain = (reach.scatters ? phase + of.padding : index) % of.stride;
  const Index done = (reach.scatters ? index : index / of.stride) * kLongestPiece;
  const Index all = taps_from(chain);
  // Scattering is gathering with the kernel turned around.
  const Index tap = chain + (reach.scatters ? all - 1 - done : done) * of.stride;
  return {std::min(all - done, kLongestPiece), tap,
          reach.scatters ? reach.tap(tap).shift : tap * of.dilation};
}

Index PiecedAxis::multiplies() const {
  Index count = 0;
  for (Index phase = 0; phase < reach.out_phases; ++phase) {
    for (Index index = 0, end = pieces(phase); index < end; ++index)
      count += piece(phase, index).taps + 1;
  }
  return count;
}

Index PiecedAxis::inputs_of(Index count) const {
  return count * span_step() - reach.step + (reach.scatters ? reach.halo + 1 : reach.window.span());
}

Index inputs_in_block_of_pieces(const Pass& pass) { return pass.taps() > 32 ? 32 : kInsInBlock; }

double saving_of_pieces(const Pass& pass) {
  // These keep a thread's working memory within a few megabytes.
  constexpr Index kMostTaps = 128;
  constexpr Index kMostDilation = 32;
  constexpr Index kMostStrides = 16;
  const auto& [through, down, across] = pass.windows;
  const bool fits = pass.is_flat() && !pass.is_3x3() && !pass.reproducible &&
                    std::min(pass.fine.channels, pass.coarse.channels) >= kLeastWinogradChannels &&
                    pass.taps() <= kMostTaps && down.stride * across.stride <= kMostStrides &&
                    down.kernel >= down.stride && across.kernel >= across.stride &&
                    down.dilation == 1 &&
                    across.dilation <= (across.stride == 1 ? kMostDilation : 1);
  if (!fits) return 0;
  const auto saving = [&](int axis) {
    const PiecedAxis along(pass, axis);
    return static_cast<double>(along.tile * along.reach.window.kernel) /
           static_cast<double>(along.multiplies());
  };
  const double both = saving(1) * saving(2);
  return both > 1 ? both : 0;
}

bool are_pieces_likely(const Pass& pass) {
  // Over the time of the multiplies. Inputs and outputs are transformed once for all channels of
  // the other side, and weights once for all tiles.
  constexpr double kAlways = 1.13, kForOneChannel = 10, kForOneTile = 8;
  const double saving = saving_of_pieces(pass);
  if (saving == 0) return false;
  const PiecedAxis down(pass, 1);
  const PiecedAxis across(pass, 2);
  const auto tiles = static_cast<double>(pass.batch * down.spans * across.spans * across.weave);
  const auto units = static_cast<double>(pass.batch * down.reach.units * across.reach.units);
  const auto channels = static_cast<double>(std::min(pass.fine.channels, pass.coarse.channels));
  const double share_used = units / tiles / static_cast<double>(down.tile * across.tile);
  return saving * share_used > kAlways + kForOneChannel / channels + kForOneTile / tiles;
}

}  // namespace gt::conv
