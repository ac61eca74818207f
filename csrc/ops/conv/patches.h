// Copying some of a convolution's patches into a matrix, which a multiply then takes as its a.
#pragma once

#include "ops/conv/problem.h"

namespace gt::conv {

// Room for `pixels` patches, by rows or by columns: whichever copies longer pieces of the input.
View patch_matrix(const Conv& call, Index pixels);

// Of the pixels from `first`, which are counted through the whole batch.
void copy_patches(const Conv& call, Index first, Index pixels, const View& to);

}  // namespace gt::conv
