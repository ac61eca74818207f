// A bias's gradient. A task has a few channels, whose pixels it copies to float32 a run at a time.
#include "common/numbers.h"
#include "ops/conv/planes/algorithms.h"
#include "ops/conv/planes/planes.h"
#include "ops/conv/planes/team.h"

namespace gt::conv {
namespace {

constexpr Index kRun = 512;
constexpr Index kChains = 16;

struct Work {
  const Steps& steps;
  const Pass& pass;  // whose coarse side is the one to sum, in long rows
  Index channels;    // in a task
  void* to;
};

class Adder {
 public:
  Adder(const Work& work, Arena& arena)
      : work_(work),
        run_(arena.take<float>(work.channels * kStride)),
        totals_(arena.take<double>(work.channels)) {}

  bool run(Index task) {
    const Pass& pass = work_.pass;
    const auto& [images, sizes, in_a_group] = pass.coarse;
    const Index first = task * work_.channels;
    const Index channels = std::min(work_.channels, pass.groups * in_a_group - first);
    std::fill_n(totals_, channels, 0);
    for (Index row = 0; row < pass.batch * sizes[0] * sizes[1]; ++row) {
      for (Index col = 0; col < sizes[2]; col += kRun) {
        const Index start = images.offset(row / sizes[1] / sizes[0], first,
                                          {row / sizes[1] % sizes[0], row % sizes[1], col});
        add(element_of(images, pass.dtype, start), channels, std::min(kRun, sizes[2] - col));
      }
    }
    with_type(pass.dtype, [&](auto type) {
      using T = decltype(type);
      for (Index c = 0; c < channels; ++c)
        static_cast<T*>(work_.to)[first + c] = narrow<T>(static_cast<Acc<T>>(totals_[c]));
    });
    return true;
  }

 private:
  static constexpr Index kStride = kRun + kChains;

  void add(char* from, Index channels, Index count) {
    const Pass& pass = work_.pass;
    const Images& images = pass.coarse.images;
    work_.steps.typed[static_cast<int>(pass.dtype)].load({from, images.channel, 0, images.col,
                                                          end_of(pass, pass.coarse), run_, kStride,
                                                          0, channels, 1, count});
    for (Index c = 0; c < channels; ++c) {
      float* const values = run_ + c * kStride;
      std::fill(values + count, values + round_up(count, kChains), 0);
      std::array<float, kChains> sums{};
      for (Index at = 0; at < count; at += kChains) {
#pragma GCC unroll 16
        for (Index chain = 0; chain < kChains; ++chain) sums[chain] += values[at + chain];
      }
      double sum = 0;
      for (const float each : sums) sum += each;
      totals_[c] += sum;
    }
  }

  const Work& work_;
  float* run_;
  double* totals_;
};

}  // namespace

void sum_pixels(const Team& team, const Pass& given, const Side& side, void* to) {
  Pass pass = given;
  pass.windows = {};
  pass.fine = pass.coarse = side;
  pass = with_long_rows(pass);
  const Index all = pass.groups * side.channels;
  const Work work{team.steps, pass, side.images.channel == 1 ? 16 : 2, to};
  const Index workers = workers_for(0, pass.batch * all * volume_of(side.sizes), team.most);
  run_tasks<Adder>(work, ceil_div(all, work.channels), workers, team.threads, team.scratch);
}

}  // namespace gt::conv
