// How a pass is cut into tasks: a box, a few groups, and a range of the output's channels in them.
#pragma once

#include "ops/conv/planes/plan.h"
#include "ops/conv/planes/planes.h"

namespace gt::conv {

struct Task {
  Box box;
  Index group, groups;  // with more than one, it has all of their channels
  Index first, channels;
};

struct Cutting {
  // `block` is how many input channels of a group are in the planes at once.
  Cutting(const Steps& steps, const PlanesPlan& plan, const Pass& pass, const Reaches& reaches,
          Index block, bool joins_groups, int threads);

  [[nodiscard]] Index tasks() const {
    return boxes.count() * ceil_div(pass.groups, groups) * ceil_div(pass.to().channels, channels);
  }
  [[nodiscard]] Task task(Index index) const;
  [[nodiscard]] Index out_phases() const {
    return reaches[0].out_phases * reaches[1].out_phases * reaches[2].out_phases;
  }

  const Steps& steps;
  const Pass& pass;
  Reaches reaches;
  Boxes boxes;
  Index block;
  Index groups = 1, channels;  // the most in a task
  Index workers;
};

// How many small groups fit the level 1 cache together, if each needs so many floats.
Index groups_at_once(const Pass& pass, Index floats, Index others_tasks, Index workers);

}  // namespace gt::conv
