// A convolution's reference, in float64. It walks every pair of pixels that a tap joins.
//
// A full one would cost more than the race. So an output's channels are folded in segments, with
// random weights, and so are the channels of the operand that they come from. That still covers
// every element. In a small problem a segment is one channel.
#include "ops/gemm/reference.h"

#include <cmath>
#include <cstring>
#include <sstream>

#include "common/numbers.h"
#include "ops/conv/description.h"
#include "ops/conv/pass.h"
#include "ops/sums.h"

namespace gt {
namespace {

using conv::Pass;
using conv::Side;
using Values = std::vector<double>;

constexpr int kNan = 0xff;  // in every byte, a NaN of every type

// Calls body(fine, coarse, count) for each run of a row in which the tap meets no padding. The
// first two are places in dense images, and the fine side's pixels are a stride apart.
template <class Body>
void each_run(const Pass& pass, Index tap, const Body& body) {
  const Triple kernel = pass.kernel();
  const Triple place{tap / kernel[2] / kernel[1], tap / kernel[2] % kernel[1], tap % kernel[2]};
  const Triple& fine = pass.fine.sizes;
  const Triple& coarse = pass.coarse.sizes;
  Triple start{}, first{}, end{};
  for (int axis = 0; axis < 3; ++axis) {
    const Window& of = pass.windows[axis];
    start[axis] = place[axis] * of.dilation - of.padding;
    first[axis] = ceil_div(std::max<Index>(-start[axis], 0), of.stride);
    end[axis] =
        std::min(ceil_div(std::max<Index>(fine[axis] - start[axis], 0), of.stride), coarse[axis]);
  }
  const auto fine_at = [&](int axis, Index at) {
    return start[axis] + at * pass.windows[axis].stride;
  };
  for (Index frame = first[0]; frame < end[0] && first[2] < end[2]; ++frame) {
    for (Index row = first[1]; row < end[1]; ++row) {
      body((fine_at(0, frame) * fine[1] + fine_at(1, row)) * fine[2] + fine_at(2, first[2]),
           (frame * coarse[1] + row) * coarse[2] + first[2], end[2] - first[2]);
    }
  }
}

// One channel of one image, without gaps.
void read_image(DType dtype, const Side& side, Index image, Index channel, Values& to) {
  to.resize(volume_of(side.sizes));
  with_type(dtype, [&](auto type) {
    const auto& [images, sizes, channels] = side;
    double* next = to.data();
    for (Index row = 0; row < sizes[0] * sizes[1]; ++row) {
      const auto* const first = static_cast<const decltype(type)*>(images.data) +
                                images.offset(image, channel, {row / sizes[1], row % sizes[1], 0});
      for (Index col = 0; col < sizes[2]; ++col) *next++ = widen(first[col * images.col]);
    }
  });
}

double element(DType dtype, const void* data, Index at) {
  return with_type(dtype, [&](auto type) -> double {
    return widen(static_cast<const decltype(type)*>(data)[at]);
  });
}

void add_times(double* to, Index to_step, double factor, const double* from, Index step,
               Index count) {
  if (to_step == 1 && step == 1) {
#pragma omp simd
    for (Index at = 0; at < count; ++at) to[at] += factor * from[at];
  } else {
    for (Index at = 0; at < count; ++at) to[at * to_step] += factor * from[at * step];
  }
}

// One output, as [images, groups, channels, pixels], and what its folded channels must be.
struct Wanted {
  const char* name;
  Index images, groups, channels, pixels;
  Index terms;  // in a sum
  Index segment;
  Values folded = Values(images * groups * segments() * pixels);

  [[nodiscard]] Index segments() const { return ceil_div(channels, segment); }
  [[nodiscard]] double weight_of(Index channel) const {
    const double random = noise(channel);  // never near zero, so that no element goes unseen
    return segment == 1 ? 1 : (random + std::copysign(1.0, random)) / 2;
  }
  [[nodiscard]] Index start_of(Index image, Index group, Index channel) const {
    return ((image * groups + group) * segments() + channel / segment) * pixels;
  }

  // `read(image, channel, values)` gives what was found, and counts channels through all groups.
  template <class Read>
  [[nodiscard]] Finding compare(const Conv& call, const Read& read) const {
    Gemm sum{{call.dtype, call.reproducible}, 1, 1, 1, terms, {nullptr, 0, 0, 1}};
    sum.precision_high = call.precision_high;
    sum.beta = call.has_bias ? 1 : 0;
    const Tolerance tolerance(sum);
    const double of_operands = tolerance.of_operands * std::sqrt(static_cast<double>(segment));
    Values found, got, allowed;
    for (Index at = 0; at < images * groups; ++at) {
      for (Index first = 0; first < channels; first += segment) {
        got.assign(pixels, 0);
        allowed.assign(pixels, of_operands);
        for (Index c = first; c < std::min(first + segment, channels); ++c) {
          read(at / groups, at % groups * channels + c, found);
          const double weight = weight_of(c);
          for (Index p = 0; p < pixels; ++p) {
            got[p] += weight * found[p];
            allowed[p] += std::abs(weight) * tolerance.of(found[p], 1);
          }
        }
        const double* const wanted = &folded[start_of(at / groups, at % groups, first)];
        for (Index p = 0; p < pixels; ++p) {
          if (std::abs(got[p] - wanted[p]) <= allowed[p] && std::isfinite(got[p])) continue;
          std::ostringstream text;
          text << (segment > 1 ? "a weighted sum of channels of " : "") << name << " at ["
               << at / groups << ", " << at % groups * channels + first << ", " << p << "] is "
               << got[p] << (std::isnan(got[p]) ? " (unwritten?)" : "") << ", not " << wanted[p];
          return {Verdict::wrong, text.str()};
        }
      }
    }
    return {};
  }
};

Index segment_for(const Pass& pass) {
  const auto work = static_cast<Index>(std::min(pass.flops() / 2, 0x1p60));
  return work <= 1 << 21 ? 1 : std::clamp<Index>(work >> 24, 16, 128);
}

Wanted wanted_of_pass(const Pass& pass, const char* name) {
  const Index ins = pass.from().channels;
  const Index taps = pass.taps();
  const Index stride = pass.windows[2].stride;
  Wanted wanted{
      name,       pass.batch,       pass.groups, pass.to().channels, volume_of(pass.to().sizes),
      ins * taps, segment_for(pass)};
  const Index segments = wanted.segments();
  Values image;
  for (Index group = 0; group < pass.groups; ++group) {
    Values weights(ins * segments * taps);
    Values bias(segments);
    for (Index out = 0; out < wanted.channels; ++out) {
      const double factor = wanted.weight_of(out);
      if (pass.bias != nullptr)
        bias[out / wanted.segment] +=
            factor * element(pass.dtype, pass.bias, group * wanted.channels + out);
      for (Index in = 0; in < ins; ++in) {
        double* const to = &weights[(in * segments + out / wanted.segment) * taps];
        const Index first = pass.weight_at(group, out, in);
        for (Index tap = 0, step = pass.tap_step(); tap < taps; ++tap)
          to[tap] += factor * element(pass.dtype, pass.weight.data, first + tap * step);
      }
    }
    for (Index n = 0; n < pass.batch; ++n) {
      double* const first = &wanted.folded[wanted.start_of(n, group, 0)];
      for (Index s = 0; s < segments; ++s)
        std::fill_n(first + s * wanted.pixels, wanted.pixels, bias[s]);
      for (Index in = 0; in < ins; ++in) {
        read_image(pass.dtype, pass.from(), n, group * ins + in, image);
        for (Index tap = 0; tap < taps; ++tap) {
          each_run(pass, tap, [&](Index fine, Index coarse, Index count) {
            for (Index s = 0; s < segments; ++s) {
              double* const to = first + s * wanted.pixels;
              const double weight = weights[(in * segments + s) * taps + tap];
              pass.scatters ? add_times(to + fine, stride, weight, &image[coarse], 1, count)
                            : add_times(to + coarse, 1, weight, &image[fine], stride, count);
            }
          });
        }
      }
    }
  }
  return wanted;
}

// Its channels are the weight's filters, and its pixels one filter's channels and taps.
Wanted wanted_of_weight(const Pass& pass) {
  const Index ins = pass.fine.channels;
  const Index taps = pass.taps();
  const Index pixels = volume_of(pass.coarse.sizes);
  Wanted wanted{"the weight's gradient", 1,          pass.groups,
                pass.coarse.channels,    ins * taps, pass.batch * pixels,
                segment_for(pass)};
  Values image, grads, patch;
  for (Index at = 0; at < pass.batch * pass.groups; ++at) {
    const Index n = at / pass.groups;
    const Index group = at % pass.groups;
    grads.assign(wanted.segments() * pixels, 0);
    for (Index out = 0; out < wanted.channels; ++out) {
      read_image(pass.dtype, pass.coarse, n, group * wanted.channels + out, image);
      add_times(&grads[out / wanted.segment * pixels], 1, wanted.weight_of(out), image.data(), 1,
                pixels);
    }
    double* const first = &wanted.folded[wanted.start_of(0, group, 0)];
    for (Index term = 0; term < wanted.pixels; ++term) {
      if (term % taps == 0) read_image(pass.dtype, pass.fine, n, group * ins + term / taps, image);
      patch.assign(pixels, 0);
      each_run(pass, term % taps, [&](Index fine, Index coarse, Index count) {
        add_times(&patch[coarse], 1, 1, &image[fine], pass.windows[2].stride, count);
      });
      for (Index s = 0; s < wanted.segments(); ++s)
        first[s * wanted.pixels + term] += dot(&grads[s * pixels], patch.data(), pixels);
    }
  }
  return wanted;
}

Wanted wanted_of_bias(const Pass& pass) {
  const Side& grads = pass.from();
  Wanted wanted{"the bias's gradient",
                1,
                1,
                pass.groups * grads.channels,
                1,
                pass.batch * volume_of(grads.sizes),
                1};
  Values image;
  for (Index at = 0; at < pass.batch * wanted.channels; ++at) {
    read_image(pass.dtype, grads, at / wanted.channels, at % wanted.channels, image);
    for (const double value : image) wanted.folded[at % wanted.channels] += value;
  }
  return wanted;
}

class ConvReference final : public Reference {
 public:
  explicit ConvReference(const Conv& call) {
    const Pass pass = with_long_rows(conv::pass_of(call));
    if (!call.backward || call.wants_input)
      of_pass_ = wanted_of_pass(pass, call.backward ? "the input's gradient" : "the output");
    if (call.backward && call.wants_weight)
      of_weight_ = wanted_of_weight(with_long_rows(conv::weights_pass_of(call)));
    if (call.backward && call.has_bias) of_bias_ = wanted_of_bias(pass);
  }

  // A convolution has no scalars, so both kinds of call are the same.
  void prepare(Problem& problem, CallKind /*call*/) const override {
    for (const Operand& each : conv_operator().operands_of(problem)) {
      if (each.is_output && each.bytes > 0) std::memset(*each.address, kNan, each.bytes);
    }
  }

  [[nodiscard]] Finding check(const Problem& problem, CallKind /*call*/) const override {
    const Conv& call = as<Conv>(problem);
    Finding finding;
    if (const Pass pass = conv::pass_of(call); of_pass_) {
      finding = of_pass_->compare(call, [&](Index image, Index channel, Values& to) {
        read_image(call.dtype, pass.to(), image, channel, to);
      });
    }
    if (const Pass pass = conv::weights_pass_of(call); of_weight_ && finding.ok()) {
      const Images& weight = pass.weight;
      const Side filter{{weight.data, 0, weight.batch, weight.channel, pass.tap_step()},
                        {1, pass.fine.channels, pass.taps()},
                        0};
      finding = of_weight_->compare(call, [&](Index /*image*/, Index channel, Values& to) {
        read_image(call.dtype, filter, 0, channel, to);
      });
    }
    if (!of_bias_ || !finding.ok()) return finding;
    return of_bias_->compare(call, [&](Index /*image*/, Index channel, Values& to) {
      to = {element(call.dtype, call.bias, channel)};
    });
  }

 private:
  std::optional<Wanted> of_pass_, of_weight_, of_bias_;
};

}  // namespace

std::unique_ptr<Reference> conv_reference(const Conv& call) {
  return std::make_unique<ConvReference>(call);
}

}  // namespace gt
