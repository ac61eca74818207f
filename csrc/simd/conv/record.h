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
    transform<F, GradientRule>,
    transform<F, TapsRule>};

}  // namespace gt::simd
