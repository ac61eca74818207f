// The steps that a convolution on planes is made of, which each instruction family compiles for
// itself. ops/conv/planes/planes.h explains planes. Like a micro-kernel's record, everything here
// is mere data. Strides count elements.
#pragma once

#include <cstdint>

#include "simd/microkernel.h"

namespace gt::conv {

// Between part of a tensor and float32 planes.
struct Copy {
  char* tensor;
  Index channel, row, col;
  const char* end;  // of the whole tensor. Loading may read anything up to here.
  float* planes;
  Index plane_channel, plane_row;
  Index channels, rows, cols;
  // For storing.
  const float* bias = nullptr;  // for each channel
  Index phases = 1;             // a row's columns come from so many planes in turn
  Index plane_phase = 0;
};

// Where one term of a sum finds its two factors.
struct Term {
  std::int32_t weight;
  std::int32_t plane;
};

// So many times the same work, each this much further along.
struct Repeats {
  Index count = 1;
  Index rows = 0, planes = 0, sums = 0;
};

// sums[row][q] is the sum over the terms of weights[row][term.weight] * planes[term.plane + q].
struct Stencil {
  const float* weights;
  Index weight_row;
  const float* planes;
  const Term* terms;
  Index depth;
  float* sums;
  Index sums_row;
  Index rows, vectors;
  bool first;  // or else it adds to the sums
  Repeats repeats{};
};

// A row of `Dots::sums` and the list of terms have room for this many more.
constexpr Index kSpareTerms = 12;

// Adds to sums[row][term] the sum over q of grads[row][q] * planes[term.plane + q], in all sheets.
struct Dots {
  const float* grads;
  Index grads_row, grads_sheet;
  const float* planes;
  Index planes_sheet;
  const Term* terms;
  Index count;
  float* sums;
  Index sums_row;
  Index rows, vectors, sheets;
  Repeats repeats{};
};

// One of Winograd's transforms, on every lane of some rows of vectors. Part i of the input is at
// from + parts[i].plane, and part i of the output at to + i * to_part, and `to_line` further for
// each line of the square before its own.
struct Transform {
  const float* from;
  Index from_row;
  const Term* parts;
  float* to;
  Index to_row, to_part;
  Index rows, vectors;
  bool adds = false;
  Index to_line = 0;
};

constexpr Index kTaps = 9;        // of a 3x3 kernel
constexpr Index kMostParts = 36;  // of a transformed tile

// For F(m x m, 3 x 3): 9 parts to (m + 2)^2, as many to as many, and those to m^2.
struct Winograd {
  void (*weights)(const Transform& of);
  void (*inputs)(const Transform& of);
  void (*outputs)(const Transform& of);
};

// A box of a depthwise convolution whose channels come last. Each vector of channels is first
// copied, with its padding, to a plane of [rows, cols, lanes].
struct Depthwise {
  const char* from;  // the first element that is no padding
  Index from_row, from_col;
  Index top, left, valid_rows, valid_cols;  // where that is in the plane, and how much follows
  char* to;
  Index to_row, to_col;
  Index rows, cols;
  Index channels;  // at least a vector of them. The last vector may overlap the one before.
  float* planes;
  Index plane_rows, plane_cols, plane_size;
  Index row_step, col_step;  // the strides. The second is 1 or 2.
  const float* weights;      // [term.weight + channel]
  const float* bias;
  const Term* terms;
  Index depth;
};

// Those that write a tensor return false if a value is not finite.
struct TypedSteps {
  // It may write zeros for up to a vector past the end of each row.
  void (*load)(const Copy& copy);
  // It may read up to a vector past the end of each row.
  bool (*store)(const Copy& copy);
  bool (*depthwise)(const Depthwise& box);
};

struct Steps {
  int lanes;
  TypedSteps typed[3];  // by DType
  void (*apply)(const Stencil& stencil, Prefetcher& ahead);
  void (*dots)(const Dots& dots);
  Winograd winograd[2];  // for an m of 2, and of 4
  // For pieces of so many taps down, and one more than so many across, and a tile of 2x2 outputs.
  // With none down, the tile is a single row.
  Winograd pieces[4][3];
  // The transposes of `winograd[0]`'s `outputs` and `weights`, for the weight's gradient.
  void (*gradients_to_parts)(const Transform& of);
  void (*parts_to_taps)(const Transform& of);
};

}  // namespace gt::conv
