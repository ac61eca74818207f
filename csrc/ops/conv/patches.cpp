#include "ops/conv/patches.h"

#include <algorithm>
#include <cstring>

#include "common/scratch.h"
#include "ops/conv/pass.h"

namespace gt::conv {
namespace {

constexpr Index kLongPiece = 8;  // elements

template <class T>
void copy(const T* __restrict from, Index step, T* __restrict to, Index to_step, Index count) {
  constexpr Index kAtOnce = 16 / sizeof(T);
  if (to_step == 1 && step == 1 && count >= 16 * kAtOnce) {
    std::memcpy(to, from, count * sizeof(T));
  } else if (to_step == 1 && step == 1 && count >= kAtOnce) {
    for (Index t = 0; t < count - kAtOnce; t += kAtOnce) {
      std::memcpy(to + t, from + t, kAtOnce * sizeof(T));
      asm("");  // or the loop becomes a call, which takes longer than these few bytes
    }
    std::memcpy(to + count - kAtOnce, from + count - kAtOnce, kAtOnce * sizeof(T));
  } else if (to_step == 1 && step == 2) {  // the usual stride, which can be vectorised
    for (Index t = 0; t < count; ++t) to[t] = from[2 * t];
  } else {
    for (Index t = 0; t < count; ++t) to[t * to_step] = from[t * step];
  }
}

// One pixel's patch. `top` and `left` are where it starts in the image.
template <class T>
void copy_patch(const Conv& call, const T* image, Index top, Index left, T* to) {
  const Images& in = call.input;
  const Images& order = call.weight;
  const Inside rows(top, call.down.dilation, call.down.kernel, call.height);
  const Inside cols(left, call.across.dilation, call.across.kernel, call.width);
  const Index count = cols.end - cols.first;
  if ((rows.end - rows.first) * count * call.in_channels < call.depth())
    std::fill_n(to, call.depth(), T{});
  const Index step = call.across.dilation * in.col;
  for (Index r = rows.first; count > 0 && r < rows.end; ++r) {
    const T* const source =
        image + (top + r * call.down.dilation) * in.row + left * in.col + cols.first * step;
    T* const target = to + order.offset(0, 0, r, cols.first);
    if (!call.input_last) {
      for (Index c = 0; c < call.in_channels; ++c) {
        copy(source + c * in.channel, step, target + c * order.channel, order.col, count);
      }
    } else if (call.weight_last && step == call.in_channels) {
      copy(source, 1, target, 1, count * call.in_channels);
    } else {
      for (Index x = 0; x < count; ++x) {
        copy(source + x * step, 1, target + x * order.col, order.channel, call.in_channels);
      }
    }
  }
}

// The patches of `count` neighbours in one row, into a matrix whose columns are `apart`.
template <class T>
void copy_row(const Conv& call, const T* image, Index top, Index left, Index count, T* to,
              Index apart) {
  const Images& in = call.input;
  const Index step = call.across.stride * in.col;
  for (Index x = 0; x < call.across.kernel; ++x) {
    const Index start = left + x * call.across.dilation;
    const Inside cols(start, call.across.stride, count, call.width);
    for (Index r = 0; r < call.down.kernel; ++r) {
      const Index row = top + r * call.down.dilation;
      const bool is_padding = row < 0 || row >= call.height || cols.first == cols.end;
      for (Index c = 0; c < call.in_channels; ++c) {
        T* const target = to + call.weight.offset(0, c, r, x) * apart;
        if (is_padding) {
          std::fill_n(target, count, T{});
          continue;
        }
        target[0] = target[count - 1] = T{};  // which is all that the usual padding needs
        if (cols.first > 1) std::fill_n(target, cols.first, T{});
        if (cols.end < count - 1) std::fill(target + cols.end, target + count, T{});
        copy(image + (in.offset(0, c, row, start) + cols.first * step), step, target + cols.first,
             1, cols.end - cols.first);
      }
    }
  }
}

template <class T>
void copy_all(const Conv& call, Index first, Index pixels, const View& to) {
  const Index rows = call.out_rows();
  const Index cols = call.out_cols();
  for (Index done = 0, count = 0; done < pixels; done += count) {
    const Index row = (first + done) / cols;
    const Index col = (first + done) % cols;
    count = std::min(cols - col, pixels - done);
    const T* const image = static_cast<const T*>(call.input.data) + row / rows * call.input.batch;
    const Index top = row % rows * call.down.stride - call.down.padding;
    const Index left = col * call.across.stride - call.across.padding;
    T* const target = static_cast<T*>(to.data) + done * to.row;
    if (to.col != 1) copy_row(call, image, top, left, count, target, to.col);
    for (Index t = 0; to.col == 1 && t < count; ++t) {
      copy_patch(call, image, top, left + t * call.across.stride, target + t * to.row);
    }
  }
}

// The same call, with its one dimension along the columns, where the copies' loops are innermost.
Conv laid_flat(Conv call) {
  std::swap(call.height, call.width);
  std::swap(call.down, call.across);
  for (Images* each : {&call.input, &call.weight}) std::swap(each->row, each->col);
  return call;
}

}  // namespace

View patch_matrix(const Conv& call, Index pixels) {
  const Window& inner = call.dims == 1 ? call.down : call.across;
  const Index along = inner.dilation == 1 ? inner.kernel : 1;
  Index piece = call.weight_last ? 1 : along;
  if (call.input_last) piece = call.in_channels * (call.weight_last ? along : 1);
  const Index size = size_of(call.dtype);
  const auto apart = [&](Index count) { return odd_lines(count * size) / size; };
  if (piece >= kLongPiece && (call.input_last || inner.stride > 2))
    return {nullptr, 0, apart(call.depth()), 1};
  return {nullptr, 0, 1, apart(pixels)};
}

void copy_patches(const Conv& call, Index first, Index pixels, const View& to) {
  const Conv flat = call.dims == 1 ? laid_flat(call) : call;
  if (size_of(call.dtype) == 2) return copy_all<std::uint16_t>(flat, first, pixels, to);
  if (call.dtype == DType::float32) return copy_all<float>(flat, first, pixels, to);
  copy_all<double>(flat, first, pixels, to);
}

}  // namespace gt::conv
