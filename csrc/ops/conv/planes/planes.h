// The input of one box, copied to float32 with its padding, and with a *plane* for each phase of
// the stride. What a tap reads for a row of outputs is then a contiguous row, at a fixed offset. So
// the tiles read it where it lies, and no patch is ever written out.
#pragma once

#include "common/scratch.h"
#include "ops/conv/planes/boxes.h"
#include "simd/conv/steps.h"

namespace gt::conv {

// A chain of multiply-adds has at most this many terms, and is then added to its total.
constexpr Index kLongestChain = 320;

// How many input channels are in the planes at once. It depends on the kernel alone, since it is
// part of the reproducible order.
Index channels_in_block(const Pass& pass);

// Floats, rounded so that neighbouring rows of that length do not compete for cache sets.
inline Index spread_out(Index floats) {
  return odd_lines(floats * Index{sizeof(float)}) / Index{sizeof(float)};
}

// [channel][sheet][frame, in each of its phases][phase][row][column]
struct PlaneSizes {
  Index pitch, phase, frame, sheet, channel;

  PlaneSizes(const Reaches& reaches, const Boxes& boxes, Index lanes);
};

class Planes {
 public:
  Planes(const Steps& steps, const Pass& pass, const Side& side, const Reaches& reaches,
         const Boxes& boxes, Index channels, Arena& arena);

  void fill(const Box& box, Index first_channel, Index channels);

  [[nodiscard]] const float* data() const { return data_; }
  [[nodiscard]] const PlaneSizes& sizes() const { return sizes_; }
  // Within a sheet.
  [[nodiscard]] Index offset_of(const Triple& tap) const;

 private:
  void clear_for(const Box& box);
  void fill_frame(const Box& box, Copy whole) const;

  void (*load_)(const Copy&);
  const Side& side_;
  const Reaches& reaches_;
  Index size_;  // of an element
  const char* end_;
  PlaneSizes sizes_;
  Index floats_;
  float* data_;
  // What decides where the padding is, for the last box. Its zeros serve the next one that is
  // alike.
  std::array<Index, 8> padding_{};
};

// Calls body(index, tap) for each of a kernel's taps, in the weight's order.
template <class Body>
void each_tap(const Triple& kernel, const Body& body) {
  Index index = 0;
  for (Index frame = 0; frame < kernel[0]; ++frame) {
    for (Index row = 0; row < kernel[1]; ++row) {
      for (Index col = 0; col < kernel[2]; ++col) body(index++, Triple{frame, row, col});
    }
  }
}

inline char* element_of(const Images& images, DType dtype, Index offset) {
  return static_cast<char*>(images.data) + offset * size_of(dtype);
}

inline const char* end_of(const Pass& pass, const Side& side) {
  return element_of(side.images, pass.dtype,
                    side.images.extent(pass.batch, pass.groups * side.channels, side.sizes));
}

inline const char* end_of_weight(const Pass& pass) {
  return element_of(pass.weight, pass.dtype,
                    pass.groups * pass.coarse.channels * pass.weight.batch);
}

}  // namespace gt::conv
