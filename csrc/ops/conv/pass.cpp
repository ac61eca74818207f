#include "ops/conv/pass.h"

#include <utility>

namespace gt::conv {
namespace {

Pass pass_between(const Conv& call, const Images& input, const Images& weight, bool scatters) {
  Side fine{input, call.in_sizes(), call.in_channels / call.groups};
  Side coarse{call.out, call.out_sizes(), call.out_channels / call.groups};
  if (call.transposed) std::swap(fine, coarse);
  const void* const bias = call.has_bias && !call.backward ? call.bias : nullptr;
  return {call.dtype, call.batch, call.groups, call.windows(), fine,
          coarse,     weight,     scatters,    bias,           call.reproducible};
}

// The last axis takes the middle one in, and the first moves up.
void shift_axes(Pass& pass, bool merges) {
  pass.windows = {Window{}, pass.windows[0], pass.windows[1]};
  for (Side* side : {&pass.fine, &pass.coarse}) {
    Images& of = side->images;
    if (!merges) of.col = of.row;
    of.row = std::exchange(of.frame, 0);
    side->sizes = {1, side->sizes[0], side->sizes[1] * side->sizes[2]};
  }
}

}  // namespace

Pass pass_of(const Conv& call) {
  return pass_between(call, call.backward ? call.grad_input : call.input, call.weight,
                      call.transposed != call.backward);
}

Pass weights_pass_of(const Conv& call) {
  return pass_between(call, call.input, call.grad_weight, false);
}

Pass with_long_rows(Pass pass) {
  for (int turn = 0; turn < 2 && pass.windows[2].is_pointwise(); ++turn) {
    const auto is_even = [](const Side& side) {
      return side.sizes[1] == 1 || side.images.row == side.sizes[2] * side.images.col;
    };
    if (pass.fine.sizes[2] != pass.coarse.sizes[2]) break;  // by the output's padding
    const bool merges = pass.fine.sizes[2] > 1;
    if (merges && !(pass.windows[1].is_pointwise() && pass.fine.sizes[1] == pass.coarse.sizes[1] &&
                    is_even(pass.fine) && is_even(pass.coarse))) {
      break;
    }
    shift_axes(pass, merges);
  }
  return pass;
}

}  // namespace gt::conv
