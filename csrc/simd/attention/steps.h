// The steps that attention is made of, which each instruction family compiles for itself. The loops
// around them are compiled once, and know a family only by this record.
//
// All work but that of PairSteps is in float32. A *transposed* matrix has one query in each lane,
// so that a softmax needs no sum across lanes. Like a micro-kernel's record, everything here is
// mere data.
#pragma once

#include <cstdint>

#include "simd/microkernel.h"

namespace gt::attention {

// Part of each of some rows, wherever they lie.
struct Rows {
  char* const* at;
  Index count;
  Index first;  // column
  Index cols;
  Index step = 1;  // between columns
};

// Working memory, with whole vectors in each row.
struct Floats {
  float* data;
  Index stride;
};

// Keys are read in fours (see streams.h), and a `wrap` is added to the address after each four.
constexpr int kStreams = 4;

// c = a @ b, or with `adds`, c * keep + a @ b.
struct Product {
  const float* a;
  Index a_row;
  Index a_step;
  const void* b;
  Index b_step;
  Floats c;
  Index rows;
  Index vectors;
  Index depth;
  bool adds = false;
  const float* keep = nullptr;  // for each column; null is 1
  Index b_wrap = 0;
  float factor = 1;  // of a @ b, in pairs and without `adds`
};

// scores = queries @ keys'. A row of scores must have room for a multiple of four.
struct Dots {
  Floats queries;
  Index rows;
  const void* keys;
  Index key_stride;
  Index count;
  Index vectors;  // in a query or a key
  Floats scores;
  Index key_wrap = 0;
};

// The least and the greatest of some float32 values' bits.
struct Extremes {
  std::uint32_t low;
  std::uint32_t high;
};

// The steps that read or write an operand, of one type.
struct TypedSteps {
  // `width` is a tile's, in vectors.
  void (*product)(const Product& product, int width, Prefetcher& ahead);
  void (*dots)(const Dots& dots);
  // Both fill a row up with zeros, unless they add. The transposed one reads `at` up to a whole
  // vector.
  using Load = void (*)(const Rows& from, float factor, bool adds, Floats to);
  Load load;
  Load load_transposed;
  // Each row has a factor of its own. False if a value is not finite.
  using Store = bool (*)(Floats from, const float* factors, const Rows& to);
  Store store;
  Store store_transposed;
  // Of the bits that `kept` leaves.
  Extremes (*extremes)(const Rows& of, std::uint32_t kept);
};

// The running state of a softmax, with one value for each query.
struct Softmax {
  float* highest;
  float* total;
  float* keep;  // what the latest scores have shrunk all earlier weights by
};

struct Steps {
  int lanes;
  int width;            // of the tile that suits the family best
  TypedSteps typed[3];  // by DType

  // On transposed scores: `keys` rows of up to kMaxWidth vectors.
  // Hides each key that comes after a query's position.
  void (*hide)(Floats scores, Index keys, Index vectors, Index first_key, const int* positions);
  // Turns scores into weights, which are not yet divided by their total.
  void (*weigh_transposed)(Floats scores, Index keys, Index vectors, Softmax state);
  // Turns scores into final weights, and the weights' gradients into the scores'. `expected` is
  // each query's weighted mean of the former.
  void (*weigh_back)(Floats scores, float* grads, Index keys, Index vectors, const float* logsumexp,
                     const float* expected);

  // On one query's scores, which it fills up to a whole vector. It shrinks `sums` itself.
  void (*weigh)(float* scores, Index keys, Softmax state, float* sums, Index vectors);
  // Replaces `highest` by the logsumexp, and `total` by its inverse, up to a whole vector. Both are
  // 0 for a query that has seen nothing.
  void (*conclude)(Softmax state, Index count);
};

// For a processor that multiplies bfloat16 in pairs. A pair takes the place of one float32, and
// holds two neighbouring steps along a product's depth.
struct PairSteps {
  void (*product)(const Product& product, int width, Prefetcher& ahead);
  // Rounds rows 2i and 2i + 1 into row i. An odd last row is paired with zeros.
  void (*pair_rows)(Floats of, Index rows, Index vectors);
};

}  // namespace gt::attention
