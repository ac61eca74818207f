// A batch of matrices with any strides, which count elements.
#pragma once

#include "common/types.h"

namespace gt {

struct View {
  void* data = nullptr;
  Index batch = 0;
  Index row = 0;
  Index col = 0;

  [[nodiscard]] View transposed() const { return {data, batch, col, row}; }

  // Whether each row is contiguous, and no two overlap.
  [[nodiscard]] bool is_by_rows(Index rows, Index cols) const {
    return (cols == 1 || col == 1) && (rows == 1 || row >= cols);
  }

  // Within one matrix.
  [[nodiscard]] bool may_overlap_itself(Index rows, Index cols) const {
    if ((rows > 1 && row == 0) || (cols > 1 && col == 0)) return true;
    return rows > 1 && cols > 1 && row <= (cols - 1) * col && col <= (rows - 1) * row;
  }

  [[nodiscard]] Index offset(Index b, Index i, Index j) const {
    return b * batch + i * row + j * col;
  }

  // The same view, starting at element (b, i, j). An absent operand stays absent.
  [[nodiscard]] View from(DType dtype, Index b, Index i, Index j) const {
    if (data == nullptr) return *this;
    return {static_cast<char*>(data) + offset(b, i, j) * size_of(dtype), batch, row, col};
  }

  // The number of elements from the first to the last, gaps included.
  [[nodiscard]] Index extent(Index batches, Index rows, Index cols) const {
    if (batches == 0 || rows == 0 || cols == 0) return 0;
    return 1 + offset(batches - 1, rows - 1, cols - 1);
  }
};

}  // namespace gt
