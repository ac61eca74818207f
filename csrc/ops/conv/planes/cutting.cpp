#include "ops/conv/planes/cutting.h"

#include "ops/conv/planes/team.h"

namespace gt::conv {
namespace {

constexpr Index kMostFloats = 1 << 18;  // of a task's planes, and of its sums
constexpr Index kChannelUnit = 4;
constexpr Index kFewChannels = 16;
constexpr int kMostCuts = 24;

Index even_share(Index total, Index parts) {
  return std::min(total, round_up(ceil_div(total, parts), kChannelUnit));
}

}  // namespace

Index groups_at_once(const Pass& pass, Index floats, Index others_tasks, Index workers) {
  constexpr Index kInLevel1 = 6 << 10;
  constexpr Index kInASquare = 16;  // that is transposed, if channels come last
  const bool is_last = pass.fine.images.channel == 1 || pass.coarse.images.channel == 1;
  const Index least = is_last ? ceil_div(kInASquare, pass.fine.channels) : 1;
  const Index wanted = workers > 1 ? ceil_div(4 * workers, others_tasks) : 1;
  const Index most = std::min(kInLevel1 / floats, ceil_div(pass.groups, wanted));
  return std::min(std::max(most / least, Index{1}) * least, pass.groups);
}

Cutting::Cutting(const Steps& steps, const PlanesPlan& plan, const Pass& pass,
                 const Reaches& reaches, Index block, bool joins_groups, int threads)
    : steps(steps),
      pass(pass),
      reaches(reaches),
      boxes(reaches, pass.batch, plan.units, steps.lanes),
      block(std::min(block, pass.from().channels)) {
  const Index outs = pass.to().channels;
  workers = workers_for(pass, threads);
  channels = even_share(outs, ceil_div(outs, plan.channels));
  Index units = plan.units;
  const auto planes = [&] { return this->block * PlaneSizes(reaches, boxes, steps.lanes).channel; };
  const auto sums = [&] { return channels * out_phases() * boxes.floats_in(boxes.largest()); };
  const auto shrink_boxes = [&](Index by) {
    units = std::min(units, boxes.floats_in(boxes.largest()));
    units = std::max<Index>(units - units / by, steps.lanes);
    boxes = Boxes(reaches, pass.batch, units, steps.lanes);
  };
  while (std::max(planes(), sums()) > kMostFloats && units > steps.lanes) shrink_boxes(2);
  while (sums() > kMostFloats && channels > 1) channels /= 2;

  if (joins_groups && pass.groups > 1 && this->block == pass.from().channels && channels == outs &&
      outs <= kFewChannels) {
    groups = groups_at_once(pass, planes() + sums(), boxes.count(), workers);
  }
  // Smaller boxes read the weight more often, and fewer channels copy the input more often.
  for (int cut = 0; cut < kMostCuts && !is_balanced(tasks(), workers); ++cut) {
    const Index floats = boxes.floats_in(boxes.largest());
    const bool has_small_boxes = floats <= 3 * Index{steps.lanes};
    if (groups == 1 && channels > kFewChannels && (channels >= floats || has_small_boxes)) {
      const Index parts = ceil_div(outs, channels);
      channels = std::min(even_share(outs, parts + ceil_div(parts, 4)), channels - kChannelUnit);
    } else if (!has_small_boxes) {
      shrink_boxes(4);
    }
  }
}

// Neighbouring tasks have the same box, and so the same padding and the same input.
Task Cutting::task(Index index) const {
  const Index outs = pass.to().channels;
  const Index ranges = ceil_div(outs, channels);
  const Index chunks = ceil_div(pass.groups, groups);
  const Index first = index % ranges * channels;
  const Index group = index / ranges % chunks * groups;
  return {boxes.at(index / ranges / chunks), group, std::min(groups, pass.groups - group), first,
          std::min(channels, outs - first)};
}

}  // namespace gt::conv
