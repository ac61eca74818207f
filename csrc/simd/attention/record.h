// Filling in a family's record of attention's steps.
#pragma once

#include "simd/attention/softmax.h"

namespace gt::simd {

template <class F, class T>
constexpr attention::TypedSteps kTypedSteps{
    product<F, T>,          dots<F, T>,    load_rows<F, T>, load_transposed<F, T>, store_rows<F, T>,
    store_transposed<F, T>, extremes<F, T>};

template <class F>
constexpr attention::Steps kAttentionSteps{
    kLanes<F, float>,
    F::kRegisters > 16 ? 4 : 2,
    {kTypedSteps<F, float>, kTypedSteps<F, BFloat16>, kTypedSteps<F, Float16>},
    hide<F>,
    weigh_transposed<F>,
    weigh_back<F>,
    weigh<F>,
    conclude<F>};

template <class F>
constexpr attention::PairSteps kPairSteps{product<F, float>, pair_rows<F>};

}  // namespace gt::simd
