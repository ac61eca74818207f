// How the depth is cut into blocks, and where packed tiles and panels lie.
#pragma once

#include <algorithm>

#include "common/scratch.h"
#include "simd/int16/kernel.h"

namespace gt::int16 {

// Of every block but the last. It depends on nothing else, so all plans and families round alike.
constexpr Index block_depth(Index k) {
  return round_up(ceil_div(k, ceil_div(k, kDeepest)), kDepthUnit);
}

inline Index groups_in(const Kernel& kernel, Index depth) {
  return ceil_div(depth, 2 * Index{kernel.lanes});
}

inline Index tile_bytes(const Kernel& kernel, Index depth) {
  const Index for_row = groups_in(kernel, depth) * kernel.lanes * Index{sizeof(std::uint32_t)} +
                        kMostOutliers * Index{sizeof(Outlier)};
  return round_up(Index{sizeof(TileHead)} + kernel.rows * for_row, kCacheLine);
}

inline Index panel_bytes(const Kernel& kernel, Index depth) {
  const Index rows = kPanelHeadRows + groups_in(kernel, depth) * kernel.lanes;
  return round_up(rows * kernel.cols * Index{sizeof(std::uint32_t)}, kCacheLine);
}

// In floats, for packing.
inline Index room_for(const Kernel& kernel, Index depth) {
  return kernel.lanes * round_up(depth, kDepthUnit);
}

}  // namespace gt::int16
