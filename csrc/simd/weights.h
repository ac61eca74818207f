// The kinds of weight that a multiply may have, and int4 weights as PyTorch packs them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "common/types.h"

namespace gt {

enum class Weights : std::uint8_t { floats, int8, int4 };

// A matrix of 4-bit values q, as PyTorch packs it. Each stands for (q - 8) * scale + zero.
//
// The columns come in blocks, and the last one may be narrower. A block is [k, its columns / 2]
// bytes. Byte d of a row holds columns 2d and 2d + 1, in its low and its high half. But with
// `halves`, in a whole block, it holds columns d and d + block / 2.
struct Int4Weights {
  void* data = nullptr;
  void* scales = nullptr;  // [k / group, n, 2]: a scale and a zero, of the multiply's type
  int n = 0;               // a multiple of 16
  int k = 0;
  int group = 0;  // a multiple of 32, and a power of two
  int block = 0;  // 16, 32 or 64
  int row = 0;    // where the part that is meant starts
  int col = 0;
  bool halves = false;

  [[nodiscard]] Int4Weights from(Index p, Index j) const {
    Int4Weights part = *this;
    part.row += static_cast<int>(p);
    part.col += static_cast<int>(j);
    return part;
  }

  // Where one column of the whole matrix lies. The kernels work this out in their own way.
  struct Column {
    const std::uint8_t* first;
    Index step;
    unsigned shift;

    [[nodiscard]] int at(Index p) const { return static_cast<int>(first[p * step] >> shift & 15U); }
  };

  [[nodiscard]] Column column(Index j) const {
    const Index start = j / block * block;
    const Index step = std::min<Index>(block, n - start) / 2;
    const Index within = j - start;
    const auto* const bytes = static_cast<const std::uint8_t*>(data) + start * k / 2;
    if (halves && 2 * step == block) return {bytes + within % step, step, within < step ? 0U : 4U};
    return {bytes + within / 2, step, within % 2 == 0 ? 0U : 4U};
  }
};

// The layout is found by having PyTorch pack a sample of [columns, depth], which has whole blocks
// and a narrower one in every layout but that of the narrowest blocks.
constexpr int kSampleColumns = 176;
constexpr int kSampleDepth = 32;

constexpr int sample_int4(Index index) {
  const auto mixed = static_cast<std::uint32_t>(index * index + index) * 0x9e3779b1U;
  return static_cast<int>(mixed >> 28U);
}

// Only `block` and `halves` are set, and the former is 0 if the bytes fit no layout.
inline Int4Weights packing_of_sample(const std::uint8_t* bytes) {
  for (const bool halves : {false, true}) {
    for (const int block : {16, 32, 64}) {
      const Int4Weights guess{const_cast<std::uint8_t*>(bytes),
                              nullptr,
                              kSampleColumns,
                              kSampleDepth,
                              0,
                              block,
                              0,
                              0,
                              halves};
      bool fits = !halves || block > 16;  // a vector of columns must lie in one half
      for (Index i = 0; fits && i < Index{kSampleColumns} * kSampleDepth; ++i) {
        fits = guess.column(i / kSampleDepth).at(i % kSampleDepth) == sample_int4(i);
      }
      if (fits) return {nullptr, nullptr, 0, 0, 0, block, 0, 0, halves};
    }
  }
  return {};
}

}  // namespace gt
