// Checks one instruction family's convolutions on planes, forward and backward.
//
//   conv_check results FAMILY CASES  random plans on random problems, against the reference
//   conv_check order FAMILY CASES    the documented order from any plan, when reproducible
//   conv_check audit FAMILY CASES    the audit's bounds
//   conv_check scratch FAMILY        the working memory that large problems take
//
// Operands lie against guard pages. Scratch comes from malloc at its exact size, and starts as NaN.
#include <cmath>
#include <utility>

#include "audit_check.h"
#include "check.h"
#include "ops/conv/description.h"
#include "ops/conv/pass.h"
#include "ops/conv/planes/convolve.h"
#include "ops/conv/slabs.h"
#include "tuner/operands.h"

using namespace gt;
using conv::Algorithm;

namespace {

Window any_window(int dims, bool transposed) {
  Window window{pick<Index>({1, 2, 3, 3, 4, dims == 3 ? 2 : 7, dims == 1 ? 340 : 1}),
                pick<Index>({1, 1, 1, 2, 2, 3, 4, dims == 1 ? 8 : 1}), pick({0, 0, 1, 1, 2, 5}),
                pick({1, 1, 1, 2, 3})};
  if (transposed) window.output_padding = random_bits() % std::max(window.stride, window.dilation);
  return window;
}

// Enough channels, and a kernel that is at least as long as its stride.
void fit_for_pieces(Conv& call) {
  call.groups = pick({1, 1, 2});
  call.in_channels = call.groups * (7 + size_up_to(pick({10, 70})));
  call.out_channels = call.groups * (7 + size_up_to(pick({10, 70})));
  for (Window* each : {&call.down, &call.across}) {
    if (each == &call.across && call.dims == 1) break;
    each->stride = pick({1, 1, 2, 2, 3, call.dims == 1 ? 8 : 1});
    each->kernel = each->stride - 1 + size_up_to(call.dims == 1 ? 36 : 7);
    each->dilation = each->stride == 1 ? pick({1, 1, 2, 5}) : 1;
    each->output_padding = call.transposed ? random_bits() % each->stride : 0;
    Index& size = each == &call.down ? call.height : call.width;
    size = std::max<Index>(each->shortest(call.transposed) - 1, 0) +
           size_up_to(call.dims == 1 ? 150 : 14);
  }
}

Conv any_convolution() {
  Conv call{{pick({DType::float32, DType::float32, DType::bfloat16, DType::float16})},
            pick({1, 1, 3})};
  call.dims = pick({1, 2, 2, 2, 3});
  call.transposed = pick({false, false, true});
  call.backward = pick({false, true});
  call.has_bias = pick({false, true});
  const bool is_depthwise = pick({false, false, true});
  call.groups = is_depthwise ? size_up_to(70) : pick({1, 1, 1, 2, 5});
  const auto channels = [&] {
    return size_up_to(pick<Index>({4, 20, call.dims < 3 ? 140 : 40}) / call.groups + 1);
  };
  call.in_channels = call.groups * (is_depthwise ? 1 : channels());
  call.out_channels = call.groups * (is_depthwise ? pick({1, 1, 1, 2}) : channels());
  const int kind = pick({0, 0, 0, 1, 1, 2});
  const auto fill = [&](Window& window, Index& size, Index most) {
    window = kind == 0   ? any_window(call.dims, call.transposed)
             : kind == 1 ? Window{3, 1, pick({0, 1, 1, 3}), 1}
                         : Window{};
    size = std::max<Index>(window.shortest(call.transposed) - 1, 0) + size_up_to(most);
  };
  fill(call.down, call.height, call.dims == 1 ? 200 : 12);
  if (call.dims > 1) fill(call.across, call.width, call.dims == 2 ? 40 : 10);
  if (call.dims > 2) fill(call.through, call.frames, 4);
  if (kind == 0 && pick({false, true})) fit_for_pieces(call);
  if (call.backward) {
    call.wants_input = pick({false, true, true});
    call.wants_weight = pick({false, true, true});
    call.has_bias |= !call.wants_input && !call.wants_weight;
  }
  call.input_last = pick({false, true});
  call.weight_last = call.dims > 1 && pick({false, true});
  lay_out(call);
  const auto slice = [&](Index channels, const Triple& sizes, bool last) {
    return Images::dense(channels + 1, {sizes[0], sizes[1] + 2, sizes[2] + (call.dims > 1)}, last);
  };
  if (pick({false, false, true}))
    call.input = slice(call.in_channels, call.in_sizes(), call.input_last);
  if (call.backward && pick({false, true}))
    call.out = slice(call.out_channels, call.out_sizes(), pick({false, true}));
  return call.flops() < 3e7 ? call : any_convolution();
}

// False if it gives up.
bool run_any_plan(const Isa& isa, const Conv& call) {
  const int threads = pick({1, 2, 3, 7, 64});
  ExactScratch scratch;
  const auto run = [&](const auto& plan) {
    start_case(name_of(plan), call, threads);
    current_case += call.backward ? " backward" : "";
    current_case += call.transposed ? " transposed" : "";
    conv::convolve(isa, plan, call, threads, scratch);
  };
  try {
    if (call.precision_high && call.is_multiply() && isa.int16_kernel(false) &&
        pick({false, true})) {
      run(conv::Int16Plan{pick({1, 40, 384}), {pick({false, true}), 48, 48, pick({false, true})}});
    } else {
      const Algorithm winograd = call.precision_high ? Algorithm::winograd4 : Algorithm::winograd2;
      const Algorithm by_channel =
          call.precision_high ? Algorithm::winogradc4 : Algorithm::winogradc2;
      run(conv::PlanesPlan{pick({Algorithm::direct, Algorithm::depthwise, winograd, by_channel,
                                 Algorithm::winogradp, Algorithm::winogradp}),
                           pick({1, 30, 96, 2048}), pick({1, 20, 256})});
    }
    return true;
  } catch (const NotFinite&) {
    return false;
  }
}

void spoil_an_output(Conv& call) {
  std::vector<Operand> outputs;
  for (const Operand& each : conv_operator().operands_of(call)) {
    if (each.is_output && each.bytes > 0) outputs.push_back(each);
  }
  const Operand& output = outputs[random_bits() % outputs.size()];
  with_type(output.dtype, [&](auto type) {
    using T = decltype(type);
    T& element = static_cast<T*>(*output.address)[random_bits() % (output.bytes / sizeof(T))];
    element = narrow<T>(widen(element) + (sizeof(T) == 2 || call.precision_high ? 40 : 0.5F));
  });
}

void check_results(const Isa& isa, int cases) {
  while (cases-- > 0) {
    Conv layout = any_convolution();
    layout.precision_high = pick({false, false, true});
    const Operands operands(layout, pick({Flush::start, Flush::end}));
    Conv call = as<Conv>(operands.problem());
    const auto reference = conv_reference(call);
    reference->prepare(call, CallKind::unscaled);
    require(run_any_plan(isa, call), "it gave up");
    const Finding finding = reference->check(call, CallKind::unscaled);
    require(finding.ok(), finding.detail.c_str());
    require(operands.slack_is_untouched(), "it wrote beside an output");
    spoil_an_output(call);
    require(!reference->check(call, CallKind::unscaled).ok(),
            "the reference lets a wrong element pass");
  }
}

// docs/reference/reproducible.md, for one output.
template <class T>
T in_documented_order(const conv::Pass& pass, Index image, Index channel, const Triple& pixel) {
  const Triple kernel = pass.kernel();
  const Index ins = pass.from().channels, outs = pass.to().channels;
  Index most_taps = 1, span = 1;
  for (const Window& each : pass.windows) {
    most_taps *= pass.scatters ? ceil_div(each.kernel, each.stride) : each.kernel;
    span *= each.span();
  }
  const Index block = std::clamp<Index>(std::min(288 / most_taps, 262144 / span), 1, 128);
  float total = 0, chain = 0;
  for (Index in = 0, terms = 0; in < ins; ++in) {
    if (in % block == 0) total += std::exchange(chain, 0), terms = 0;
    for (Index tap = 0; tap < pass.taps(); ++tap) {
      const Triple place{tap / kernel[2] / kernel[1], tap / kernel[2] % kernel[1], tap % kernel[2]};
      Triple from;
      bool reaches = true, is_padding = false;
      for (int axis = 0; axis < 3; ++axis) {
        const Window& of = pass.windows[axis];
        const Index shift = place[axis] * of.dilation - of.padding;
        reaches &= !pass.scatters || (pixel[axis] - shift) % of.stride == 0;
        from[axis] =
            pass.scatters ? (pixel[axis] - shift) / of.stride : pixel[axis] * of.stride + shift;
        is_padding |= from[axis] < 0 || from[axis] >= pass.from().sizes[axis];
      }
      if (!reaches) continue;
      if (terms > 0 && terms % 320 == 0) total += std::exchange(chain, 0);
      ++terms;
      if (is_padding) continue;
      const Images& images = pass.from().images;
      const T value =
          static_cast<T*>(images.data)[images.offset(image, channel / outs * ins + in, from)];
      const T weight = static_cast<T*>(
          pass.weight
              .data)[pass.weight_at(channel / outs, channel % outs, in) + tap * pass.tap_step()];
      chain = std::fma(widen(value), widen(weight), chain);
    }
  }
  return narrow<T>(total + chain +
                   (pass.bias ? widen(static_cast<const T*>(pass.bias)[channel]) : 0));
}

void check_order(const Isa& isa, int cases) {
  while (cases > 0) {
    Conv layout = any_convolution();
    if (layout.backward || layout.is_multiply()) continue;
    --cases;
    layout.reproducible = true;
    const Operands operands(layout, Flush::end);
    const Conv& call = as<Conv>(operands.problem());
    run_any_plan(isa, call);
    const conv::Pass pass = conv::pass_of(call);
    for (int spot = 0; spot < 50; ++spot) {
      const auto below = [](Index end) { return static_cast<Index>(random_bits() % end); };
      const Triple sizes = call.out_sizes(),
                   pixel{below(sizes[0]), below(sizes[1]), below(sizes[2])};
      const Index image = below(call.batch), channel = below(call.out_channels);
      with_type(call.dtype, [&](auto type) {
        using T = decltype(type);
        const T found = static_cast<T*>(call.out.data)[call.out.offset(image, channel, pixel)];
        require(widen(found) == widen(in_documented_order<T>(pass, image, channel, pixel)),
                "bits of another order");
      });
    }
  }
}

void check_audits(const Isa& isa, int cases) {
  while (cases-- > 0) {
    Conv layout = any_convolution();
    layout.precision_high = pick({false, true});
    layout.reproducible =
        !layout.precision_high && !layout.backward && !layout.is_multiply() && pick({false, true});
    check_audit(
        layout, [](Problem&, Values) {},
        [&](const Problem& call) { return run_any_plan(isa, as<Conv>(call)); });
  }
  require_spots_on_all_values();
}

// The first pass is stopped as it takes its memory, so the operands need not exist.
void check_scratch(const Isa& isa) {
  struct Stopping final : Scratch {
    void* take(Index bytes) override { throw bytes; }
    void release() override {}
  } scratch;
  for (int turn = 0; turn < 400; ++turn) {
    Conv call{{DType::float32}, pick({1, 64}), 1024, 1024, pick({3, 2048}), pick({3, 2048})};
    call.down = call.across = pick({Window{3, 1, 1, 1},
                                    {3, 1, 250, 250},
                                    {64, 64, 0, 1},
                                    {1, 1, 0, 1},
                                    {31, 2, 15, 1},
                                    {8, 4, 2, 1},
                                    {11, 1, 5, 1}});
    call.transposed = pick({false, true});
    call.backward = call.wants_weight = pick({false, true});
    lay_out(call);
    const int threads = pick({1, 4, 128});
    for (const conv::PlanesPlan& plan : conv::planes_plans_for(isa, call)) {
      start_case(name_of(plan), call, threads);
      try {
        conv::convolve(isa, plan, call, threads, scratch);
      } catch (const Index bytes) {
        require(bytes <= most_scratch_bytes(threads) / 2,
                "working memory past its share of the cap");
      }
    }
  }
}

}  // namespace

int main(int count, char** arguments) {
  return run_check(count, arguments,
                   {{"results", check_results}, {"order", check_order}, {"audit", check_audits}},
                   {{"scratch", check_scratch}});
}
