// Filling in a family's record of a convolution's steps.
#pragma once

#include "simd/conv/depthwise.h"
#include "simd/conv/tiles.h"
#include "simd/conv/winograd.h"

namespace gt::simd {

template <class F, class T>
constexpr conv::TypedSteps kTypedConvSteps{load_planes<F, T>, store_planes<F, T>,
                                           convolve_depthwise<F, T>};

template <class F>
constexpr conv::Steps kConvSteps{
    kLanes<F, float>,
    {kTypedConvSteps<F, float>, kTypedConvSteps<F, BFloat16>, kTypedConvSteps<F, Float16>},
    apply_stencil<F>,
    add_dots<F>,
    {kWinograd<F, 2>, kWinograd<F, 4>},
    {{kPiece<F, 0, 1>, kPiece<F, 0, 2>, kPiece<F, 0, 3>},
     {kPiece<F, 1, 1>, kPiece<F, 1, 2>, kPiece<F, 1, 3>},
     {kPiece<F, 2, 1>, kPiece<F, 2, 2>, kPiece<F, 2, 3>},
     {kPiece<F, 3, 1>, kPiece<F, 3, 2>, kPiece<F, 3, 3>}},
    transform<F, GradientRule>,
    transform<F, TapsRule>};

}  // namespace gt::simd
