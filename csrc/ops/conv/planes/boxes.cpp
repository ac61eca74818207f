#include "ops/conv/planes/boxes.h"

#include <limits>
#include <numeric>

namespace gt::conv {
namespace {

Index floor_div(Index value, Index unit) { return value / unit - (value % unit < 0 ? 1 : 0); }

// The zeros at the end of one row can also be those at the start of the next.
Index shared_padding(const Reach& of) {
  if (of.step > 1) return 0;
  const Index after = of.units + of.halo + of.origin - of.in_size;
  return std::max<Index>(std::min({-of.origin, after, of.halo}), 0);
}

}  // namespace

Reach::Reach(const Window& of, bool is_scattering, Index inputs, Index outputs)
    : window(of),
      scatters(is_scattering),
      step(scatters ? 1 : of.stride),
      origin(scatters ? -floor_div(of.span() - 1 - of.padding, of.stride) : -of.padding),
      phases(std::min(of.kernel, step / std::gcd(step, of.dilation))),
      halo(scatters ? -origin - floor_div(-of.padding, of.stride) : (of.span() - 1) / step),
      out_phases(scatters ? of.stride : 1),
      units(ceil_div(outputs, out_phases)),
      in_size(inputs) {}

Reach::Tap Reach::tap(Index index) const {
  if (!scatters) return {index % phases, index * window.dilation / step, 0};
  const Index place = index * window.dilation - window.padding;
  const Index whole = floor_div(place, window.stride);
  return {0, -origin - whole, place - whole * window.stride};
}

Reaches reaches_of(const Pass& pass) {
  const auto along = [&](int axis) {
    return Reach(pass.windows[axis], pass.scatters, pass.from().sizes[axis], pass.to().sizes[axis]);
  };
  return {along(0), along(1), along(2)};
}

Reaches reaches_in_tiles(const Pass& pass, Index tile) {
  Reaches reaches = reaches_of(pass);
  for (const int axis : {1, 2}) {
    Reach& each = reaches[axis];
    each = {{tile + 2, tile, -each.origin}, false, each.in_size, ceil_div(each.units, tile)};
    each.out_phases = tile;
  }
  return reaches;
}

Boxes::Boxes(const Reaches& reaches, Index batch, Index units, Index lanes)
    : lanes_(lanes),
      all_{batch * reaches[0].units, reaches[1].units, reaches[2].units},
      most_{1, 1, all_[2]} {
  if (const Index parts = (all_[2] + units * 2 / 3) / units; parts > 1)
    most_[2] = std::min(round_up(ceil_div(all_[2], parts), lanes), all_[2]);
  pitch_ = most_[2] + reaches[2].halo - (most_[2] == all_[2] ? shared_padding(reaches[2]) : 0);
  most_[1] = best_rows(units);
  if (most_[1] == all_[1]) {
    const Index sheets = std::max<Index>(units / floats_in(largest()), 1);
    most_[0] = ceil_div(all_[0], ceil_div(all_[0], sheets));
  }
  for (int axis = 0; axis < 3; ++axis) parts_[axis] = ceil_div(all_[axis], most_[axis]);
}

// Among a few near the wish, those that leave the fewest lanes unused.
Index Boxes::best_rows(Index units) const {
  constexpr Index kForABox = 1;  // in vectors
  const Index wished = std::clamp<Index>((units + pitch_ / 2) / pitch_, 1, all_[1]);
  const Index even = ceil_div(all_[1], ceil_div(all_[1], wished + wished / 4));
  const auto vectors = [&](Index rows) {
    return rows > 0 ? kForABox + vectors_in({0, 1, 0, rows, 0, most_[2]}) : 0;
  };
  Index best = even;
  Index least = std::numeric_limits<Index>::max();
  for (Index rows = even; rows >= std::max(even - 2, ceil_div(2 * even, 3)); --rows) {
    if (const Index all = all_[1] / rows * vectors(rows) + vectors(all_[1] % rows); all < least) {
      least = all;
      best = rows;
    }
  }
  return best;
}

Box Boxes::at(Index index) const {
  const Triple first{index / parts_[2] / parts_[1] * most_[0],
                     index / parts_[2] % parts_[1] * most_[1], index % parts_[2] * most_[2]};
  const auto size = [&](int axis) { return std::min(most_[axis], all_[axis] - first[axis]); };
  return {first[0], size(0), first[1], size(1), first[2], size(2)};
}

}  // namespace gt::conv
