// A convolution's reference and its spots: those of a multiply, on its patches written out.
#include "ops/gemm/reference.h"
#include "common/numbers.h"
#include "ops/conv/description.h"
#include "ops/gemm/description.h"

namespace gt {
namespace {

// Of one pixel, into zeros.
template <class T>
void write_patch(const Conv& call, Index batch, Index i, Index j, T* to) {
  const auto* const input = static_cast<const T*>(call.input.data);
  for (Index r = 0; r < call.down.kernel; ++r) {
    for (Index x = 0; x < call.across.kernel; ++x) {
      const Index row = i * call.down.stride + r * call.down.dilation - call.down.padding;
      const Index col = j * call.across.stride + x * call.across.dilation - call.across.padding;
      if (row < 0 || row >= call.height || col < 0 || col >= call.width) continue;
      for (Index c = 0; c < call.in_channels; ++c) {
        to[call.weight.offset(0, c, r, x)] = input[call.input.offset(batch, c, row, col)];
      }
    }
  }
}

// Each image has a reference of its own, so that only one image's patches are ever held.
class ConvReference final : public Reference {
 public:
  explicit ConvReference(const Conv& call) {
    with_type(call.dtype, [&](auto type) {
      const Index cols = call.out_cols();
      const Index pixels = call.pixels();
      std::vector<decltype(type)> patches(pixels * call.depth());
      for (Index batch = 0; batch < call.batch; ++batch) {
        for (Index pixel = 0; pixel < pixels; ++pixel) {
          write_patch(call, batch, pixel / cols, pixel % cols, &patches[pixel * call.depth()]);
        }
        Gemm image = image_of(call, batch);
        image.a = {patches.data(), 0, call.depth(), 1};
        images_.emplace_back(image);
      }
    });
  }

  // A convolution has no scalars, so both kinds of call are the same.
  void prepare(Problem& problem, CallKind /*call*/) const override {
    for (Index batch = 0; batch < as<Conv>(problem).batch; ++batch) {
      Gemm image = image_of(as<Conv>(problem), batch);
      images_[batch].prepare(image, CallKind::unscaled);
    }
  }

  [[nodiscard]] Finding check(const Problem& problem, CallKind /*call*/) const override {
    for (Index batch = 0; batch < as<Conv>(problem).batch; ++batch) {
      Finding finding =
          images_[batch].check(image_of(as<Conv>(problem), batch), CallKind::unscaled);
      if (finding.ok()) continue;
      finding.detail += ", by pixel and channel, in image " + std::to_string(batch);
      return finding;
    }
    return {};
  }

 private:
  static Gemm image_of(const Conv& call, Index batch) {
    Gemm gemm = call.as_multiply();
    gemm.batch = 1;
    gemm.d = gemm.d.from(call.dtype, batch, 0, 0);
    return gemm;
  }

  std::vector<GemmReference> images_;
};

}  // namespace

std::unique_ptr<Reference> conv_reference(const Conv& call) {
  return std::make_unique<ConvReference>(call);
}

void add_conv_spots(const Conv& call, Spots& spots) {
  with_type(call.dtype, [&](auto type) {
    Gemm gemm = call.as_multiply();
    std::vector<decltype(type)> patch;
    for (const Spots::Place& place : places_in(gemm, spots)) {
      const auto [batch, pixel, channel] = place;
      patch.assign(call.depth(), {});
      write_patch(call, batch, pixel / call.out_cols(), pixel % call.out_cols(), patch.data());
      gemm.a = {patch.data(), 0, 0, 1};
      add_spot(gemm, place, spots);
    }
  });
}

}  // namespace gt
