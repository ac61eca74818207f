// Single outputs of a convolution, for the audit. Each is the spot of a multiply of one row by one
// column, which hold its terms.
#include "ops/conv/description.h"
#include "ops/conv/pass.h"
#include "ops/conv/planes/algorithms.h"
#include "ops/conv/planes/by_channel/pieces.h"
#include "ops/conv/planes/by_channel/tiles.h"
#include "ops/gemm/description.h"

namespace gt {
namespace {

using conv::Pass;
using conv::Side;

// A gradient that sums more terms than this is not audited, since that would take too long.
constexpr Index kMostTerms = 1 << 22;

Triple place_in(const Triple& sizes, Index index) {
  return {index / sizes[2] / sizes[1], index / sizes[2] % sizes[1], index % sizes[2]};
}

// The pixel of the other side that a tap joins to this one, if it is no padding.
std::optional<Triple> partner_of(const Pass& pass, bool is_fine, Triple pixel, const Triple& tap) {
  for (int axis = 0; axis < 3; ++axis) {
    const Window& of = pass.windows[axis];
    const Index shift = tap[axis] * of.dilation - of.padding;
    if (is_fine && (pixel[axis] - shift) % of.stride != 0) return std::nullopt;
    pixel[axis] = is_fine ? (pixel[axis] - shift) / of.stride : pixel[axis] * of.stride + shift;
    if (pixel[axis] < 0 || pixel[axis] >= (is_fine ? pass.coarse : pass.fine).sizes[axis])
      return std::nullopt;
  }
  return pixel;
}

template <class T>
class Sums {
 public:
  Sums(const Conv& call, Spots& spots) : call_(call), spots_(spots) {
    // A tap that sees only padding has no terms, and they still need an address.
    values_.reserve(1);
    factors_.reserve(1);
  }

  void add_pass(const Pass& pass) {
    const auto& [images, sizes, outs] = pass.to();
    const Index ins = pass.from().channels;
    const Index taps = pass.taps();
    const bool may_be_winograds =
        (pass.is_3x3() && !call_.reproducible) || saving_of_pieces(with_long_rows(pass)) > 0;
    for (const auto& [image, index, channel] :
         spots_.pick({pass.batch, volume_of(sizes), pass.groups * outs}, 3, 24)) {
      const Triple pixel = place_in(sizes, index);
      const Index group = channel / outs;
      // In the weight's own order, which is that of a multiply in 16-bit integers.
      const Index in_step = pass.tap_step() > 1 ? 1 : taps;
      const Index tap_step = pass.tap_step() > 1 ? ins : 1;
      values_.assign(ins * taps, {});
      factors_.assign(ins * taps, {});
      for (Index tap = 0; tap < taps; ++tap) {
        const auto partner = partner_of(pass, pass.scatters, pixel, place_in(pass.kernel(), tap));
        for (Index in = 0; in < ins; ++in) {
          const Index term = in * in_step + tap * tap_step;
          // An unused weight that is not finite reaches the output in some kernels, and not in
          // others.
          factors_[term] =
              at(pass.weight, pass.weight_at(group, channel % outs, in) + tap * pass.tap_step());
          if (partner) values_[term] = at(pass.from(), image, group * ins + in, *partner);
          if (!partner && !std::isfinite(widen(factors_[term]))) return;
        }
      }
      add(&at(pass.to(), image, channel, pixel),
          pass.bias != nullptr ? static_cast<const T*>(pass.bias) + channel : nullptr,
          may_be_winograds ? error_of_winograd(pass, image, group, pixel) : 0);
    }
  }

  void add_weight(const Pass& pass) {
    const Index pixels = volume_of(pass.coarse.sizes);
    const Index outs = pass.coarse.channels;
    if (pass.batch * pixels > kMostTerms) return;
    for (const auto& [tap, filter, in] :
         spots_.pick({pass.taps(), pass.groups * outs, pass.fine.channels}, 1, 6)) {
      const Triple place = place_in(pass.kernel(), tap);
      const Index channel = filter / outs * pass.fine.channels + in;
      values_.clear();
      factors_.clear();
      each_pixel(pass.batch, pass.coarse, [&, filter = filter](Index image, const Triple& pixel) {
        if (const auto partner = partner_of(pass, false, pixel, place)) {
          values_.push_back(at(pass.fine, image, channel, *partner));
          factors_.push_back(at(pass.coarse, image, filter, pixel));
        }
      });
      add(&at(pass.weight, pass.weight_at(0, filter, in) + tap * pass.tap_step()), nullptr,
          pass.is_flat_3x3() ? error_of_winograds_gradient(pass, filter, channel) : 0);
    }
  }

  void add_bias(const Side& grads) {
    if (call_.batch * volume_of(grads.sizes) > kMostTerms) return;
    for (const auto& place : spots_.pick({1, 1, call_.out_channels}, 1, 3)) {
      values_.clear();
      each_pixel(call_.batch, grads, [&](Index image, const Triple& pixel) {
        values_.push_back(at(grads, image, place[2], pixel));
      });
      factors_.assign(values_.size(), narrow<T>(1));
      add(static_cast<const T*>(call_.bias) + place[2]);
    }
  }

 private:
  static const T& at(const Images& of, Index offset) {
    return static_cast<const T*>(of.data)[offset];
  }
  static const T& at(const Side& of, Index image, Index channel, const Triple& pixel) {
    return at(of.images, of.images.offset(image, channel, pixel));
  }

  template <class Body>
  static void each_pixel(Index batch, const Side& of, const Body& body) {
    for (Index row = 0; row < batch * of.sizes[0] * of.sizes[1]; ++row) {
      const Triple place = place_in({batch, of.sizes[0], of.sizes[1]}, row);
      for (Index col = 0; col < of.sizes[2]; ++col) body(place[0], Triple{place[1], place[2], col});
    }
  }

  // Winograd's algorithm mixes all inputs of a tile with all of a channel's weights, and its sums
  // are up to `growth` times as large as the largest such input times those weights. The smaller
  // tile, in pieces too, mixes only what the output itself sees.
  [[nodiscard]] double error_of_winograd(const Pass& pass, Index image, Index group,
                                         const Triple& pixel) const {
    constexpr std::array kByPlaceInLargeTile{8.0, 8.0, 12.0, 30.0};
    const bool is_large = spots_.are_coarse() && pass.is_3x3();
    const auto growth_along = [&](int axis) {
      if (is_large) return kByPlaceInLargeTile[pixel[axis] % 4];
      return pass.windows[axis].kernel > 1 ? 5.0 : 1.0;
    };
    const double growth = growth_along(1) * growth_along(2);
    const Index beyond = is_large ? 3 : 0;
    const Index ins = pass.from().channels;
    const auto [frames, rows, cols] = pass.kernel();
    const Triple mixed_taps{frames, rows + 2 * beyond, cols + 2 * beyond};
    std::vector<double> largest(ins);
    for (Index tap = 0; tap < volume_of(mixed_taps); ++tap) {
      Triple place = place_in(mixed_taps, tap);
      place[1] -= beyond;
      place[2] -= beyond;
      const auto partner = partner_of(pass, pass.scatters, pixel, place);
      for (Index in = 0; partner && in < ins; ++in) {
        const double size = std::abs(widen(at(pass.from(), image, group * ins + in, *partner)));
        if (!(size <= largest[in])) largest[in] = std::isnan(size) ? INFINITY : size;
      }
    }
    double mixed = 0;
    double factors = 0;
    for (std::size_t term = 0; term < factors_.size(); ++term) {
      const double input = largest[pass.tap_step() > 1 ? term % ins : term / pass.taps()];
      mixed += input * std::abs(widen(factors_[term]));
      factors += 1 + input + std::abs(widen(factors_[term]));
    }
    if (!(growth * (mixed + factors) < kInFloat32.huge)) return INFINITY;
    // Each block of at least 32 channels is added once for each frame, or each piece.
    const Index added = pass.is_3x3() ? frames : pass.taps();
    const Index chain = std::min(ins, conv::kLongestWinogradChain) + added * ceil_div(ins, 32);
    return growth * (kInFloat32.error_of_sum(chain) * mixed + kInFloat32.tiny * factors);
  }

  // There, a tile's gradients are mixed with all of its inputs, and its sums are up to 16 times as
  // large as those gradients times the largest such input.
  [[nodiscard]] double error_of_winograds_gradient(const Pass& pass, Index filter,
                                                   Index channel) const {
    constexpr double kGrowth = 16;
    double mixed = 0;
    double factors = 0;
    Side tiles = pass.coarse;
    tiles.sizes = {1, ceil_div(tiles.sizes[1], 2), ceil_div(tiles.sizes[2], 2)};
    each_pixel(pass.batch, tiles, [&](Index image, const Triple& tile) {
      double largest = 0;
      double gradients = 0;
      for (Index place = 0; place < 16; ++place) {
        const Triple pixel{0, 2 * tile[1], 2 * tile[2]};
        if (const auto partner = partner_of(pass, false, pixel, {0, place / 4, place % 4})) {
          const double input = std::abs(widen(at(pass.fine, image, channel, *partner)));
          largest = std::isnan(input) ? INFINITY : std::max(largest, input);
        }
        const Triple own{0, pixel[1] + place / 2, pixel[2] + place % 2};
        if (place < 4 && own[1] < pass.coarse.sizes[1] && own[2] < pass.coarse.sizes[2])
          gradients += std::abs(widen(at(pass.coarse, image, filter, own)));
      }
      mixed += largest * gradients;
      factors += 1 + largest + gradients;
    });
    if (!(kGrowth * (mixed + factors) < kInFloat32.huge)) return INFINITY;
    const Index chain = std::min(conv::kTilesInGradientBox, pass.batch * volume_of(tiles.sizes)) +
                        conv::TileBoxes(pass, pass.coarse, 2, conv::kTilesInGradientBox).count();
    return kGrowth * (kInFloat32.error_of_sum(chain) * mixed + kInFloat32.tiny * factors);
  }

  void add(const T* output, const T* bias = nullptr, double more_error = 0) {
    Gemm sum{{call_.dtype, call_.reproducible}, 1, 1, 1, static_cast<Index>(values_.size())};
    sum.a = {values_.data(), 0, 0, 1};
    sum.b = {factors_.data(), 0, 1, 0};
    sum.c = {const_cast<T*>(bias)};
    sum.d = {const_cast<T*>(output)};
    sum.beta = bias != nullptr ? 1 : 0;
    add_spot(sum, {0, 0, 0}, spots_, more_error);
  }

  const Conv& call_;
  Spots& spots_;
  std::vector<T> values_, factors_;
};

}  // namespace

void add_conv_spots(const Conv& call, Spots& spots) {
  with_type(call.dtype, [&](auto type) {
    Sums<decltype(type)> sums(call, spots);
    const Pass pass = conv::pass_of(call);
    if (!call.backward || call.wants_input) sums.add_pass(pass);
    if (call.backward && call.wants_weight) sums.add_weight(conv::weights_pass_of(call));
    if (call.backward && call.has_bias) sums.add_bias(pass.from());
  });
}

}  // namespace gt
