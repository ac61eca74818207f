// One convolution, going forward, as every part of the native code sees it. It has one group, and
// pads with zeros. In one dimension, its height is its length and its width is 1. Strides count
// elements.
#pragma once

#include "ops/gemm/problem.h"

namespace gt {

// A tensor of [batch, channels, rows, columns]. The batch of a weight is the output's channels.
struct Images {
  void* data = nullptr;
  Index batch = 0;
  Index channel = 0;
  Index row = 0;
  Index col = 0;

  static Images dense(Index channels, Index rows, Index cols, bool channels_last) {
    const Index all = channels * rows * cols;
    if (channels_last) return {nullptr, all, 1, cols * channels, channels};
    return {nullptr, all, rows * cols, cols, 1};
  }

  [[nodiscard]] Index offset(Index b, Index c, Index i, Index j) const {
    return b * batch + c * channel + i * row + j * col;
  }
};

// The most that a convolution may have along one axis. Its padding is less than the first.
constexpr Index kLargestKernel = 32;
constexpr Index kLargestStride = 32;
constexpr Index kLargestDilation = 16;
constexpr Index kLargestImage = Index{1} << 24;

// How the kernel moves along one axis.
struct Window {
  Index kernel = 1;
  Index stride = 1;
  Index padding = 0;
  Index dilation = 1;

  // The shortest input that gives an output, which may be less than 1.
  [[nodiscard]] Index shortest() const { return dilation * (kernel - 1) + 1 - 2 * padding; }
  [[nodiscard]] Index outputs(Index inputs) const { return (inputs - shortest()) / stride + 1; }
  [[nodiscard]] bool is_pointwise() const { return kernel == 1 && stride == 1 && padding == 0; }
};

struct Conv : ProblemOf<Op::conv> {
  Index batch = 1;
  Index height = 0;  // of the input
  Index width = 1;
  Index out_channels = 0;
  Index in_channels = 0;
  int dims = 2;
  Window down{}, across{};
  bool has_bias = false;
  // Whether the channels are the innermost dimension. The weight has no gaps, and nor has the
  // output.
  bool input_last = false;
  bool weight_last = false;
  Images input{}, weight{}, out{};
  void* bias = nullptr;

  enum Axis : std::uint8_t { kBatch, kHeight, kWidth, kOutChannels, kInChannels };
  [[nodiscard]] Axes axes() const { return {batch, height, width, out_channels, in_channels}; }

  [[nodiscard]] Index out_rows() const { return down.outputs(height); }
  [[nodiscard]] Index out_cols() const { return across.outputs(width); }
  [[nodiscard]] Index pixels() const { return out_rows() * out_cols(); }  // of one output
  [[nodiscard]] Index depth() const { return in_channels * down.kernel * across.kernel; }

  // As a multiply of [batch, pixels, depth] by the weight. The former has a row for each patch of
  // the input, in the order of the weight's own elements, and is left for the caller to fill in.
  [[nodiscard]] Gemm as_multiply() const {
    Gemm gemm{{dtype, reproducible}, batch, pixels(), out_channels, depth()};
    gemm.b = {weight.data, 0, 1, depth()};
    gemm.c = {bias, 0, 0, 1};
    gemm.d = {out.data, out.batch, out.channel == 1 ? out_channels : 1, out.channel};
    gemm.beta = has_bias ? 1 : 0;
    return gemm;
  }

  [[nodiscard]] double flops() const { return as_multiply().flops(); }
};

}  // namespace gt
