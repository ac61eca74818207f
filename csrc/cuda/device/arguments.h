// What the host passes to our own GPU code. Both compile this, so it includes nothing.
#pragma once

namespace gt::device {

using Offset = long long;

// In the order of DType.
enum class Type : unsigned char { float32, bfloat16, float16, float64, e4m3, e5m2 };

constexpr int kThreads = 256;  // in a block that copies or sums
constexpr int kPieceBytes = 16;
constexpr int kPiecesPerThread = 2;
constexpr int kMostCopies = 4;

// A batch of matrices, as lines of bytes. What the target has beyond the source is set to zero.
struct Copy {
  const char* from;
  char* to;
  Offset from_matrix, from_line, to_matrix, to_line;
  unsigned matrices, from_lines, to_lines;
  int from_length, to_length;
  unsigned pieces;     // the aligned pieces that a line of the target can touch
  unsigned end_block;  // of the launch's blocks, the first that is not for this copy
};

struct Copies {
  Copy each[kMostCopies];
};

// Takes value + bias + beta * what was there. Strides count elements.
struct Output {
  void* data;
  const void* bias;
  Offset matrix, row;
  float beta;
  Type type, bias_type;
};

struct Sum {
  const float* parts;
  Offset part, matrix, row, col;
  unsigned count, matrices, m, n;
  unsigned sharers;  // the threads that share one element's parts: a power of two
  Output out;
};

// a is by rows and b by columns. Strides and the length of k count bytes.
struct Thin {
  const char* a;
  const char* b;
  const float* a_scale;
  const float* b_scale;
  Offset a_matrix, a_line, b_matrix, b_line;
  int m, n, length;
  int scale_step;  // 1 with a scale for each row and column, else 0
  float alpha;
  Output out;
};

// X(rows of a, columns of b, loads that a thread has under way for each column)
#define GT_THIN_TILES(X) \
  X(8, 16, 2) X(8, 16, 4) X(8, 32, 2) X(8, 8, 4) X(16, 16, 2) X(16, 32, 2) X(16, 64, 2) X(16, 8, 4)

// With 16, a thread would have only 128 of a block's 65,536 registers, and wide tiles would spill.
constexpr int kMostWarps = 8;
constexpr int kSkew = 4;  // floats after each row of a warp's sums, against bank conflicts

}  // namespace gt::device
