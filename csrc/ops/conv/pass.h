// Every output of a convolution, forward or backward, is one of three sums over the same pairs.
//
// A weight's element joins a pixel of the *fine* side, at coarse * stride + tap * dilation -
// padding, with one of the *coarse* side. The input is the fine side, unless the convolution is
// transposed. A pass *gathers* the fine side into the coarse one, or *scatters* the other way, and
// a weight's gradient multiplies the two sides.
#pragma once

#include "ops/conv/problem.h"

namespace gt::conv {

struct Side {
  Images images;
  Triple sizes;
  Index channels;  // in a group
};

struct Pass {
  DType dtype;
  Index batch, groups;
  std::array<Window, 3> windows;
  Side fine, coarse;
  Images weight;  // or its gradient
  bool scatters;
  const void* bias;
  bool reproducible;

  [[nodiscard]] const Side& from() const { return scatters ? coarse : fine; }
  [[nodiscard]] const Side& to() const { return scatters ? fine : coarse; }
  [[nodiscard]] Triple kernel() const {
    return {windows[0].kernel, windows[1].kernel, windows[2].kernel};
  }
  [[nodiscard]] Index taps() const { return volume_of(kernel()); }
  // From one tap to the next, since a weight has no gaps.
  [[nodiscard]] Index tap_step() const {
    return weight.channel == 1 && taps() > 1 ? fine.channels : 1;
  }

  // Of a group's weight from one channel to another.
  [[nodiscard]] Index weight_at(Index group, Index to, Index from) const {
    return (group * coarse.channels + (scatters ? from : to)) * weight.batch +
           (scatters ? to : from) * weight.channel;
  }

  [[nodiscard]] double flops() const {
    return 2 * static_cast<double>(batch * groups * volume_of(coarse.sizes)) *
           static_cast<double>(coarse.channels * fine.channels * taps());
  }

  // Whether Winograd's algorithm can take the last two axes.
  [[nodiscard]] bool is_3x3() const {
    const auto fits = [](const Window& of) {
      return of.kernel == 3 && of.stride == 1 && of.dilation == 1;
    };
    return fits(windows[1]) && fits(windows[2]) && (!scatters || windows[0].stride == 1);
  }
  // Whether the first axis is a single pixel.
  [[nodiscard]] bool is_flat() const {
    return windows[0].is_pointwise() && fine.sizes[0] == 1 && coarse.sizes[0] == 1;
  }
  [[nodiscard]] bool is_flat_3x3() const { return is_3x3() && is_flat(); }
};

// The values of t, from 0 to count, for which start + t * step lies in the input.
struct Inside {
  Index first, end;

  Inside(Index start, Index step, Index count, Index size)
      : first(start >= 0 ? 0 : std::min(ceil_div(-start, step), count)), end(count) {
    if (start + (count - 1) * step >= size) end = std::max(ceil_div(size - start, step), first);
  }

  [[nodiscard]] Index count() const { return end - first; }
};

// The output, or going backward the input's gradient.
Pass pass_of(const Conv& call);
// It gathers, and its weight is the gradient.
Pass weights_pass_of(const Conv& call);

// The same sums, with the longest rows that the strides allow.
Pass with_long_rows(Pass pass);

}  // namespace gt::conv
