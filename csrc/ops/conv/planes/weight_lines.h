// The cache lines of a block of the weight, which the tiles prefetch while they work on the one
// before it.
#pragma once

#include "ops/conv/planes/cutting.h"

namespace gt::conv {

class WeightLines {
 public:
  // Several groups at once are too small to be worth it.
  WeightLines(const Cutting& cutting, Index outs, Arena& arena)
      : WeightLines(cutting.pass, cutting.groups > 1 ? 0 : outs, cutting.block, arena) {}

  // A block has at most so many channels of the output, and of the input.
  WeightLines(const Pass& pass, Index outs, Index ins, Arena& arena)
      : pass_(pass), outs_(outs), ins_(ins), lines_(arena.take<Index>(kMostLines)) {
    if (lines_ == nullptr || outs == 0) return;
    const Index size = size_of(pass.dtype);
    const Index filters = pass.scatters ? ins : outs;
    const Index channels = pass.scatters ? outs : ins;
    const Index pieces = pass.tap_step() > 1 ? pass.taps() : 1;
    const Index length = channels * pass.taps() / pieces * size;
    for (Index piece = 0; piece < filters * pieces && count_ < kMostLines; ++piece) {
      const Index start = piece * (pass.weight.batch / pieces) * size;
      for (Index at = 0; at < length && count_ < kMostLines; at += kCacheLine)
        lines_[count_++] = start + at;
    }
  }

  // Of the task's block that follows the one at these channels.
  [[nodiscard]] Prefetcher after(const Task& task, Index out, Index in) const {
    if (out += outs_; out >= task.channels) {
      out = 0;
      in += ins_;
    }
    if (in >= pass_.from().channels) return {};
    const char* const start =
        element_of(pass_.weight, pass_.dtype, pass_.weight_at(task.group, task.first + out, in));
    return {reinterpret_cast<std::uintptr_t>(start), lines_, lines_ + count_, 1};
  }

 private:
  static constexpr Index kMostLines = 1536;

  const Pass& pass_;
  Index outs_, ins_;
  Index* lines_;
  Index count_ = 0;
};

}  // namespace gt::conv
