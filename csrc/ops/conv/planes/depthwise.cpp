// A depthwise convolution whose channels come last. A task is a few vectors of channels, in a box.
#include "ops/conv/planes/algorithms.h"
#include "ops/conv/planes/outputs.h"
#include "ops/conv/planes/team.h"

namespace gt::conv {
namespace {

constexpr Index kWidestBox = 64;
constexpr Index kLargestHalo = 64;
constexpr Index kChannelsInTask = 32;

struct Work {
  const Steps& steps;
  const Pass& pass;
  Reaches reaches;
  Index channels;  // the most in a task
  Index rows, cols;

  [[nodiscard]] Index chunks() const { return ceil_div(pass.groups, channels); }
  [[nodiscard]] Index parts(int axis) const {
    return ceil_div(reaches[axis].units, axis == 1 ? rows : cols);
  }
  [[nodiscard]] Index tasks() const { return pass.batch * parts(1) * parts(2) * chunks(); }
  // Of the input, for so many outputs.
  [[nodiscard]] Index reach(int axis, Index outputs) const {
    return (outputs - 1) * reaches[axis].step + pass.windows[axis].span();
  }
};

class ByLanes {
 public:
  ByLanes(const Work& work, Arena& arena)
      : work_(work),
        pass_(work.pass),
        plane_cols_(work.reach(2, work.cols)),
        plane_size_(spread_out(work.reach(1, work.rows) * plane_cols_ * work.steps.lanes)),
        planes_(arena.take<float>(work.channels / work.steps.lanes * plane_size_)),
        weights_(arena.take<float>(pass_.taps() * work.channels)),
        bias_(arena.take<float>(work.channels + work.steps.lanes)),
        terms_(arena.take<Term>(pass_.taps())) {
    if (terms_ == nullptr) return;
    each_tap(pass_.kernel(), [&](Index index, const Triple& tap) {
      const auto along = [&](int axis) {
        const Window& of = pass_.windows[axis];
        return (pass_.scatters ? of.kernel - 1 - tap[axis] : tap[axis]) * of.dilation;
      };
      terms_[index] = {
          static_cast<std::int32_t>(index * work.channels),
          static_cast<std::int32_t>((along(1) * plane_cols_ + along(2)) * work.steps.lanes)};
    });
  }

  bool run(Index task) {
    // The last channels may be too few for a vector. They then take some from the task before.
    const Index lanes = work_.steps.lanes;
    const auto start_of = [&](Index chunk) {
      return chunk == work_.chunks() ? pass_.groups
                                     : std::min(chunk * work_.channels, pass_.groups - lanes);
    };
    const Index first = start_of(task % work_.chunks());
    const Index channels = start_of(task % work_.chunks() + 1) - first;
    task /= work_.chunks();
    const Index col = task % work_.parts(2) * work_.cols;
    const Index row = task / work_.parts(2) % work_.parts(1) * work_.rows;
    const Index image = task / work_.parts(2) / work_.parts(1);

    const TypedSteps& steps = work_.steps.typed[static_cast<int>(pass_.dtype)];
    load_bias(work_.steps, pass_, first, channels, bias_);
    steps.load({element_of(pass_.weight, pass_.dtype, first * pass_.taps()), 1, 0, pass_.taps(),
                end_of_weight(pass_), weights_, work_.channels, 0, pass_.taps(), 1, channels});
    const auto& [through, down, across] = work_.reaches;
    const Index rows = std::min(work_.rows, down.units - row);
    const Index cols = std::min(work_.cols, across.units - col);
    const Index top = row * down.step + down.origin;
    const Index left = col * across.step + across.origin;
    const Inside valid_rows(top, 1, work_.reach(1, rows), down.in_size);
    const Inside valid_cols(left, 1, plane_cols_, across.in_size);
    const bool is_all_padding = valid_rows.count() == 0 || valid_cols.count() == 0;
    const Images& from = pass_.from().images;
    const Images& to = pass_.to().images;
    const Index start = from.offset(image, first, top + valid_rows.first, left + valid_cols.first);
    return steps.depthwise({element_of(from, pass_.dtype, is_all_padding ? 0 : start),
                            from.row,
                            from.col,
                            valid_rows.first,
                            valid_cols.first,
                            is_all_padding ? 0 : valid_rows.count(),
                            valid_cols.count(),
                            element_of(to, pass_.dtype, to.offset(image, first, row, col)),
                            to.row,
                            to.col,
                            rows,
                            cols,
                            channels,
                            planes_,
                            work_.reach(1, rows),
                            plane_cols_,
                            plane_size_,
                            down.step,
                            across.step,
                            weights_,
                            bias_,
                            terms_,
                            pass_.taps()});
  }

 private:
  const Work& work_;
  const Pass& pass_;
  Index plane_cols_, plane_size_;
  float *planes_, *weights_, *bias_;
  Term* terms_;
};

}  // namespace

bool is_depthwise_by_lanes(const Pass& pass, Index lanes) {
  const auto fits = [&](const Window& of) {
    return of.stride <= (pass.scatters ? 1 : 2) && of.span() <= kLargestHalo;
  };
  const auto has_lanes = [](const Side& side) {
    return side.channels == 1 && side.images.channel == 1 && side.sizes[0] == 1;
  };
  return pass.groups >= lanes && has_lanes(pass.fine) && has_lanes(pass.coarse) &&
         pass.windows[0].is_pointwise() && fits(pass.windows[1]) && fits(pass.windows[2]) &&
         pass.taps() <= kLongestChain;
}

bool convolve_depthwise(const Team& team, const PlanesPlan& plan, const Pass& pass) {
  const Reaches reaches = reaches_of(pass);
  const Index height = reaches[1].units;
  const Index width = reaches[2].units;
  const Index cols = ceil_div(width, ceil_div(width, height > 1 ? kWidestBox : plan.units));
  const Index rows = ceil_div(height, ceil_div(height, std::max<Index>(plan.units / cols, 1)));
  Work work{team.steps, pass, reaches, kChannelsInTask, rows, cols};
  const Index workers =
      workers_for(pass.flops(), pass.batch * pass.groups * height * width, team.most);
  while (!is_balanced(work.tasks(), workers) && work.rows > 4) work.rows = ceil_div(work.rows, 2);
  return run_tasks<ByLanes>(work, work.tasks(), workers, team.threads, team.scratch);
}

}  // namespace gt::conv
