// One convolution or its backward pass, as every part of the native code sees it. It pads with
// zeros. In one dimension, its height is its length and its width is 1. Strides count elements.
#pragma once

#include <algorithm>

#include "ops/gemm/problem.h"

namespace gt {

// Along the frames, the rows and the columns. Only three dimensions have more than one frame.
using Triple = std::array<Index, 3>;

constexpr Index volume_of(const Triple& sizes) { return sizes[0] * sizes[1] * sizes[2]; }

// A tensor of [batch, channels, frames, rows, columns]. A weight is laid out as PyTorch has it.
struct Images {
  void* data = nullptr;
  Index batch = 0;
  Index channel = 0;
  Index row = 0;
  Index col = 0;
  Index frame = 0;

  static Images dense(Index channels, const Triple& sizes, bool channels_last) {
    const Index pixels = volume_of(sizes);
    const Index col = channels_last ? channels : 1;
    return {nullptr, channels * pixels,        channels_last ? 1 : pixels, sizes[2] * col,
            col,     sizes[1] * sizes[2] * col};
  }

  [[nodiscard]] Triple steps() const { return {frame, row, col}; }

  [[nodiscard]] Index offset(Index b, Index c, Index i, Index j) const {
    return b * batch + c * channel + i * row + j * col;
  }

  [[nodiscard]] Index offset(Index b, Index c, const Triple& at) const {
    return offset(b, c, at[1], at[2]) + at[0] * frame;
  }

  // The number of elements from the first to the last, gaps included.
  [[nodiscard]] Index extent(Index count, Index channels, const Triple& sizes) const {
    return 1 + offset(count - 1, channels - 1, {sizes[0] - 1, sizes[1] - 1, sizes[2] - 1});
  }
};

// The most that a convolution may have. The first is for each of its kernel's size, its stride, its
// padding and its dilation, along one axis. The next two are for all axes together: the pixels that
// a dilated kernel spans, and the product of the strides.
constexpr Index kLargestWindow = 8192;
constexpr Index kLargestSpan = Index{1} << 18;
constexpr Index kLargestStrides = 8192;
constexpr Index kLargestImage = Index{1} << 24;

// How the kernel moves along one axis.
struct Window {
  Index kernel = 1;
  Index stride = 1;
  Index padding = 0;
  Index dilation = 1;
  Index output_padding = 0;  // if it is transposed

  [[nodiscard]] Index span() const { return dilation * (kernel - 1) + 1; }

  // The shortest input that gives an output, which may be less than 1.
  [[nodiscard]] Index shortest(bool transposed = false) const {
    const Index unpadded = span() - 2 * padding;
    if (!transposed) return unpadded;
    return 1 + ceil_div(std::max<Index>(1 - unpadded - output_padding, 0), stride);
  }

  [[nodiscard]] Index outputs(Index inputs, bool transposed = false) const {
    if (transposed) return (inputs - 1) * stride + shortest() + output_padding;
    return (inputs - shortest()) / stride + 1;
  }

  [[nodiscard]] bool is_pointwise() const { return kernel == 1 && stride == 1 && padding == 0; }
};

struct Conv : ProblemOf<Op::conv> {
  Index batch = 1;
  Index height = 0;  // of the input
  Index width = 1;
  Index out_channels = 0;  // of all groups together
  Index in_channels = 0;
  int dims = 2;
  Window down{}, across{};
  bool has_bias = false;  // going backward: its gradient is wanted
  // Whether the channels are the innermost dimension. The weight has no gaps, and nor has any
  // output.
  bool input_last = false;
  bool weight_last = false;
  Index frames = 1;
  Window through{};
  Index groups = 1;
  bool transposed = false;
  bool backward = false;
  bool wants_input = false, wants_weight = false;  // those gradients
  // Going backward, `out` is the output's gradient and is read, and `bias` is written.
  Images input{}, weight{}, out{};
  void* bias = nullptr;
  Images grad_input{}, grad_weight{};

  enum Axis : std::uint8_t { kBatch, kHeight, kWidth, kOutChannels, kInChannels, kFrames };
  [[nodiscard]] Axes axes() const {
    return {batch, height, width, out_channels, in_channels, frames};
  }

  [[nodiscard]] std::array<Window, 3> windows() const { return {through, down, across}; }
  [[nodiscard]] Triple kernel() const { return {through.kernel, down.kernel, across.kernel}; }
  [[nodiscard]] Triple in_sizes() const { return {frames, height, width}; }
  [[nodiscard]] Triple out_sizes() const {
    return {through.outputs(frames, transposed), out_rows(), out_cols()};
  }
  [[nodiscard]] Index out_rows() const { return down.outputs(height, transposed); }
  [[nodiscard]] Index out_cols() const { return across.outputs(width, transposed); }
  [[nodiscard]] Index pixels() const { return volume_of(out_sizes()); }  // of one output

  // The weight's first two sizes.
  [[nodiscard]] Index filters() const { return transposed ? in_channels : out_channels; }
  [[nodiscard]] Index filter_channels() const {
    return (transposed ? out_channels : in_channels) / groups;
  }
  [[nodiscard]] Index depth() const { return filter_channels() * volume_of(kernel()); }

  // Whether it is one multiply of its patches by the weight. Only such a call may be in float64.
  [[nodiscard]] bool is_multiply() const {
    return groups == 1 && dims < 3 && !transposed && !backward;
  }

  // As that multiply, of [batch, pixels, depth]. The former has a row for each patch of the input,
  // in the order of the weight's own elements, and is left for the caller to fill in.
  [[nodiscard]] Gemm as_multiply() const {
    Gemm gemm{{dtype, reproducible}, batch, pixels(), out_channels, depth()};
    gemm.precision_high = precision_high;
    gemm.b = {weight.data, 0, 1, depth()};
    gemm.c = {bias, 0, 0, 1};
    gemm.d = {out.data, out.batch, out.channel == 1 ? out_channels : 1, out.channel};
    gemm.beta = has_bias ? 1 : 0;
    return gemm;
  }

  // Of the plain way to compute it, whatever a kernel saves.
  [[nodiscard]] double flops() const {
    const auto real = [](Index count) { return static_cast<double>(count); };
    const double one = 2 * real(batch * (transposed ? volume_of(in_sizes()) : pixels())) *
                       real(filters()) * real(depth());
    if (!backward) return one;
    const double of_bias = has_bias ? real(batch * pixels()) * real(out_channels) : 0;
    return (wants_input ? one : 0) + (wants_weight ? one : 0) + of_bias;
  }
};

}  // namespace gt
