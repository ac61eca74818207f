// A matrix as BLAS sees it: lines of neighbouring elements, a stride apart. Plans are made from
// this and cuBLASLt is told this, so the two agree on which operands are aligned.
#pragma once

#include <algorithm>

#include "gemm.h"

namespace gt::cuda {

struct Lines {
  bool are_rows;
  bool have_gaps;  // then BLAS cannot describe it
  Index count;
  Index length;
  Index stride;  // cuBLASLt wants even a single line's to be aligned
};

// The strides count even along a size of 1. So one row or column of an operand, as the last panel
// may be, lies as the others do and suits the same config.
inline Lines lines_of(const View& view, Index rows, Index cols) {
  if (view.col == 1 && view.is_by_rows(rows, cols)) {
    return {true, false, rows, cols, std::max(view.row, cols)};
  }
  return {false, !view.transposed().is_by_rows(cols, rows), cols, rows, std::max(view.col, rows)};
}

// A call's own strides along a size of 1 are no part of its key, so they must decide nothing.
inline View without_idle_strides(View view, Index rows, Index cols) {
  if (cols == 1) view.col = 1;
  if (rows == 1) view.row = view.col == 1 ? cols : 1;
  return view;
}

}  // namespace gt::cuda
