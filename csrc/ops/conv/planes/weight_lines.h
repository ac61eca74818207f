// The cache lines of a block of the weight, which the tiles prefetch while they work on the one
// before it.
#pragma once

#include "ops/conv/planes/cutting.h"

namespace gt::conv {

class WeightLines {
 public:
  // A block has at most `outs` channels of the output, and the cutting's block of the input's.
  WeightLines(const Cutting& cutting, Index outs, Arena& arena)
      : cutting_(cutting), outs_(outs), lines_(arena.take<Index>(kMostLines)) {
    if (lines_ == nullptr || cutting.groups > 1) return;
    const Pass& pass = cutting.pass;
    const Index size = size_of(pass.dtype);
    const Index filters = pass.scatters ? cutting.block : outs;
    const Index channels = pass.scatters ? outs : cutting.block;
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
    const Pass& pass = cutting_.pass;
    if (out += outs_; out >= task.channels) {
      out = 0;
      in += cutting_.block;
    }
    if (in >= pass.from().channels) return {};
    const char* const start =
        element_of(pass.weight, pass.dtype, pass.weight_at(task.group, task.first + out, in));
    return {reinterpret_cast<std::uintptr_t>(start), lines_, lines_ + count_, 1};
  }

 private:
  static constexpr Index kMostLines = 1536;

  const Cutting& cutting_;
  Index outs_;
  Index* lines_;
  Index count_ = 0;
};

}  // namespace gt::conv
