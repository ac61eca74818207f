// Filling in the records of micro-kernels that use the tiles in this folder, and of whole families.
#pragma once

#include <utility>

#include "simd/attention/record.h"
#include "simd/conv/record.h"
#include "simd/int16/record.h"
#include "simd/isa.h"
#include "simd/tiles/dot.h"
#include "simd/tiles/int4.h"
#include "simd/tiles/mmla.h"
#include "simd/tiles/ordered_pairs.h"
#include "simd/tiles/quad.h"
#include "simd/tiles/transposed.h"

namespace gt::simd {

template <int kRows, class Heights = std::make_integer_sequence<int, kRows>>
struct ByHeight;

template <int kRows, int... kLess>
struct ByHeight<kRows, std::integer_sequence<int, kLess...>> {
  template <class P, int kWidth, bool kAInPlace, bool kBInPlace>
  static constexpr Tile kOuter[] = {outer_tile<P, kLess + 1, kWidth, kAInPlace, kBInPlace>...};
  template <class P, class B, int kWidth>
  static constexpr Tile kDot[] = {dot_tile<P, B, kLess + 1, kWidth>...};
  template <class P, int kWidth>
  static constexpr Tile kSquare[] = {square_tile<P, kLess + 1, kWidth>...};
  template <class P>
  static constexpr Tile kQuads[] = {quad_tile<P, kLess + 1, kQuadWidth>...};
  template <class F, class T>
  static constexpr Tile kTransposed[] = {transposed_tile<F, T, kLess + 1>...};
  template <class P>
  static constexpr Tile kInt4[] = {int4_tile<P, kLess + 1>...};
};

template <class P, int kWidth>
constexpr int kRowsOf =
    kWidth == 1 ? kTallestThin : kTallest<typename P::Family, kWidth, P::kSpare>;

template <class P, class A, int kWidth, bool kBInPlace>
constexpr Tiles outer_tiles() {
  constexpr bool kCanReadAInPlace = std::is_same_v<A, typename P::Packed> && !std::is_integral_v<A>;
  using Heights = ByHeight<kRowsOf<P, kWidth>>;
  if constexpr (P::kSteps * sizeof(typename P::Packed) == 8 && P::kSteps > 1) {
    return {Heights::template kSquare<P, kWidth>};
  } else if constexpr (kCanReadAInPlace && kWidth > 1) {
    return {Heights::template kOuter<P, kWidth, false, kBInPlace>,
            Heights::template kOuter<P, kWidth, true, kBInPlace>};
  } else {
    return {Heights::template kOuter<P, kWidth, false, kBInPlace>};
  }
}

// What does not depend on the method, for the inner product P and operands of the types A and B.
template <class P, class A, class B, int kWidth>
constexpr MicroKernel kernel_for(Method method) {
  using F = typename P::Family;
  using D = std::conditional_t<std::is_integral_v<A>, Int32, A>;
  MicroKernel kernel{};
  kernel.method = method;
  kernel.width = kWidth;
  kernel.pairs = std::is_same_v<typename P::Packed, BFloat16>;
  kernel.operand = kDTypeOf<A>;
  kernel.packed = kDTypeOf<typename P::Packed>;
  kernel.accumulator = kDTypeOf<Acc<D>>;
  kernel.rows = kRowsOf<P, kWidth>;
  kernel.lanes = kLanes<F, D>;
  kernel.steps = P::kSteps;
  kernel.cost = P::kCost;
  kernel.row_unit = 1;
  kernel.finish = finish<F, D>;
  kernel.finish_partial = finish<F, Acc<D>>;
  if constexpr (std::is_integral_v<B> && !std::is_integral_v<A>) {
    kernel.weights = Weights::int8;
    kernel.finish = finish_scaled<F, A>;
  }
  return kernel;
}

template <class P, class A, class B, int kWidth>
constexpr MicroKernel packed_kernel() {
  constexpr int kGrain = kOuterRun<typename P::Family, typename P::Output> * P::kSteps;
  MicroKernel kernel = kernel_for<P, A, B, kWidth>(Method::packed);
  kernel.cols = kWidth * kernel.lanes;
  kernel.grain = kernel.run = kGrain;
  kernel.pack_a = P::template pack_a<A, kGrain>;
  kernel.pack_b = P::template pack_b<B, kWidth>;
  kernel.b_packed = outer_tiles<P, A, kWidth, false>();
  kernel.fuses = kernel.weights == Weights::floats;
  return kernel;
}

template <class F, int kWidth>
constexpr MicroKernel ordered_pairs_kernel() {
  MicroKernel kernel = packed_kernel<Pairs<F>, BFloat16, BFloat16, kWidth>();
  kernel.pack_a = pack_grouped_rows<OrderedPairs<F>, BFloat16, 2 * kOuterRun<F, BFloat16>>;
  kernel.pack_b = pack_grouped_panels<OrderedPairs<F>, BFloat16, kWidth>;
  kernel.b_packed.a_in_place = nullptr;
  kernel.keeps_order = pairs_keep_order<F>;
  return kernel;
}

template <class P, class A, class B, int kWidth>
constexpr MicroKernel dot_kernel() {
  MicroKernel kernel = kernel_for<P, A, B, kWidth>(Method::dot);
  kernel.cols = kWidth;
  kernel.grain = kernel.lanes * kernel.steps;
  kernel.run = kDotRun * kernel.grain;
  kernel.pack_a = pack_for_dot<P, A, B>;
  kernel.b_in_place = {ByHeight<kRowsOf<P, kWidth>>::template kDot<P, B, kWidth>};
  return kernel;
}

template <class F, class T, int kWidth>
constexpr MicroKernel stream_kernel() {
  MicroKernel kernel = packed_kernel<Widening<F, T>, T, T, kWidth>();
  kernel.method = Method::stream;
  kernel.b_in_place = outer_tiles<Widening<F, T>, T, kWidth, true>();
  return kernel;
}

template <class F, class T>
constexpr MicroKernel transposed_kernel() {
  MicroKernel kernel = packed_kernel<Widening<F, T>, T, T, kTransposedWidth>();
  kernel.method = Method::transposed;
  kernel.run /= kTransposedWidth;  // its vectors go through the depth one after the other
  kernel.b_in_place = {ByHeight<kTallest<F, kTransposedWidth>>::template kTransposed<F, T>};
  kernel.b_packed.a_in_place = nullptr;
  return kernel;
}

template <class P>
constexpr MicroKernel quad_kernel() {
  using A = typename P::Packed;
  constexpr int kGrain = kQuad * P::kSteps;
  MicroKernel kernel = kernel_for<P, A, A, kQuadWidth>(Method::quad);
  kernel.row_unit = kernel.lanes / kQuad;
  kernel.rows = kQuad * kernel.row_unit;
  kernel.cols = kQuadWidth;
  kernel.grain = kGrain;
  kernel.run = kernel.lanes * kernel.steps;
  kernel.pack_a = pack_grouped_rows<P, A, kGrain>;
  kernel.b_in_place = {ByHeight<kQuad>::template kQuads<P>};
  return kernel;
}

template <class F, class T, int kWidth>
constexpr MicroKernel packed_int4_kernel() {
  MicroKernel kernel = packed_kernel<Widening<F, T>, T, T, kWidth>();
  kernel.weights = Weights::int4;
  kernel.run = kInt4Grain;
  kernel.pack_b = pack_int4<F, T, kWidth>;
  return kernel;
}

// A block of int4 weights is contiguous along k, so the kernel that reads it in place is a `dot`.
template <class P, int kRows>
constexpr MicroKernel dot_int4_kernel() {
  using T = typename P::Output;
  MicroKernel kernel = kernel_for<P, T, T, 4>(Method::dot);
  kernel.weights = Weights::int4;
  kernel.rows = kRows;
  kernel.cols = 4 * kernel.lanes;
  kernel.grain = kernel.run = kInt4Grain;
  kernel.pack_a = P::template pack_a<T, kInt4Grain>;
  kernel.b_in_place = {ByHeight<kRows>::template kInt4<P>};
  return kernel;
}

// Not std::array, whose functions two families would emit under one name.
template <std::size_t kSize>
struct Kernels {
  MicroKernel all[kSize];

  template <std::size_t kMore>
  constexpr Kernels<kSize + kMore> operator+(const Kernels<kMore>& more) const {
    Kernels<kSize + kMore> both{};
    for (std::size_t i = 0; i < kSize + kMore; ++i)
      both.all[i] = i < kSize ? all[i] : more.all[i - kSize];
    return both;
  }
};

// Only floats that are neither quantized nor paired have every width, since each takes long to
// compile. All else has this one, and the next wider `packed` tile or the widest `dot` tile.
template <class F>
constexpr int kNarrow = F::kRegisters > 16 ? 3 : 2;

template <class P, class A, class B>
constexpr Kernels<2> kPacked{{packed_kernel<P, A, B, kNarrow<typename P::Family>>(),
                              packed_kernel<P, A, B, kNarrow<typename P::Family> + 1>()}};

template <class P, class A, class B>
constexpr Kernels<2> kDots{
    {dot_kernel<P, A, B, kNarrow<typename P::Family>>(), dot_kernel<P, A, B, kMaxWidth>()}};

template <class F, class T, int kWidth>
constexpr Kernels<3> kOfWidth{{dot_kernel<Widening<F, T>, T, T, kWidth>(),
                               stream_kernel<F, T, kWidth>(),
                               packed_kernel<Widening<F, T>, T, T, kWidth>()}};

// Wide vectors need two more shapes of tile: for few columns, and for few rows.
template <class F, class T>
constexpr auto kernels_in_any_order() {
  constexpr auto kUsual = kOfWidth<F, T, 2> + kOfWidth<F, T, 3> + kOfWidth<F, T, 4>;
  if constexpr (kLanes<F, T> < 16) {
    return kUsual;
  } else {
    constexpr Kernels<2> kThin{
        {stream_kernel<F, T, 1>(), packed_kernel<Widening<F, T>, T, T, 1>()}};
    if constexpr (std::is_same_v<T, float>) {
      return kUsual + kThin + Kernels<1>{{quad_kernel<Widening<F, T>>()}};
    } else {
      return kUsual + kThin;
    }
  }
}

template <class F, class T>
constexpr auto float_kernels() {
  if constexpr (F::kFuses) {
    return kernels_in_any_order<F, T>() + Kernels<1>{{transposed_kernel<F, T>()}};
  } else {
    return kernels_in_any_order<F, T>();
  }
}

// The `dot` tiles of int8 weights are the same for every type of a.
template <class F, class T>
constexpr auto kForWeights =
    kDots<Widening<F, float>, T, std::int8_t> + kPacked<Widening<F, T>, T, std::int8_t> +
    Kernels<3>{{dot_int4_kernel<Widening<F, T>, F::kRegisters / 8>(),
                packed_int4_kernel<F, T, kNarrow<F>>(),
                packed_int4_kernel<F, T, kNarrow<F> + 1>()}};

template <class P, class A, class B = std::int8_t>
constexpr auto kDotsAndPacked = kDots<P, A, B> + kPacked<P, A, B>;

template <class F>
constexpr auto kInQuads = kDotsAndPacked<Quads<F, std::int8_t>, std::int8_t> +
                          kDotsAndPacked<Quads<F, std::uint8_t>, std::uint8_t>;

// `Outer` is the inner product of the `packed` tiles.
template <class F, class Outer = Pairs<F>>
constexpr auto kInPairs = kDots<Pairs<F>, BFloat16, BFloat16> + kPacked<Outer, BFloat16, BFloat16> +
                          kPacked<Outer, BFloat16, std::int8_t>;

// What wide vectors add to those two.
template <class F>
constexpr Kernels<2> kWideInQuads{
    {quad_kernel<Quads<F, std::int8_t>>(), quad_kernel<Quads<F, std::uint8_t>>()}};

template <class F>
constexpr Kernels<3> kWideInPairs{{quad_kernel<Pairs<F>>(),
                                   packed_kernel<Pairs<F>, BFloat16, BFloat16, 2>(),
                                   dot_int4_kernel<Pairs<F>, 6>()}};

// For x86 alone. Arm's instructions round in another way.
template <class F>
constexpr Kernels<3> kInOrderedPairs{
    {ordered_pairs_kernel<F, 2>(), ordered_pairs_kernel<F, 3>(), ordered_pairs_kernel<F, 4>()}};

template <class F>
constexpr auto kForEveryType =
    float_kernels<F, float>() + float_kernels<F, BFloat16>() + float_kernels<F, Float16>() +
    float_kernels<F, double>() + kForWeights<F, float> + kForWeights<F, BFloat16> +
    kForWeights<F, Float16> + kDotsAndPacked<Shorts<F>, std::int8_t> +
    kDotsAndPacked<Shorts<F>, std::uint8_t>;

template <class F, class... T>
constexpr Conversions kConversions[] = {{widen_block<F, T>, finish<F, T>}...};

// A family that serves every type by widening it.
template <class F>
constexpr Isa widening_family(const char* name, Features needs) {
  return {name,
          needs,
          kForEveryType<F>.all,
          std::size(kForEveryType<F>.all),
          kConversions<F, float, BFloat16, Float16, double>,  // in the order of DType
          nullptr,
          &kAttentionSteps<F>,
          nullptr,
          nullptr,
          &kConvSteps<F>};
}

// A family that has `kernels`, and leaves all else to `base`, whose features `needs` includes.
template <std::size_t kSize>
constexpr Isa family_extending(const Isa& base, const char* name, Features needs,
                               const Kernels<kSize>& kernels,
                               const attention::PairSteps* attention_in_pairs = nullptr) {
  return {name, needs, kernels.all, kSize, nullptr, &base, nullptr, attention_in_pairs};
}

// The family, which then multiplies floats as 16-bit integers too, with the instructions of F.
template <class F>
constexpr Isa with_int16(Isa family) {
  family.int16_kernels = kInt16Kernels<F>;
  return family;
}

}  // namespace gt::simd
