// The transforms of Winograd's F(m x m, 3 x 3), as in Lavin and Gray, "Fast Algorithms for
// Convolutional Neural Networks". Each is one rule, applied down the columns and then along the
// rows of a small square.
#pragma once

#include "simd/conv/steps.h"
#include "simd/vectors/prefetch.h"
#include "simd/vectors/shuffle.h"

namespace gt::simd {

template <int kM>
struct WeightRule {
  static constexpr int kIn = 3, kOut = kM + 2;

  template <class V>
  GT_INLINE static void apply(const V* g, V* to) {
    if constexpr (kM == 2) {
      const V ends = (g[0] + g[2]) * 0.5F;
      to[0] = g[0];
      to[1] = ends + g[1] * 0.5F;
      to[2] = ends - g[1] * 0.5F;
    } else {
      const V near = (g[0] + g[2]) * (-1.F / 6);
      const V far = g[0] * (1.F / 24) + g[2] * (1.F / 6);
      to[0] = g[0] * 0.25F;
      to[1] = near - g[1] * (1.F / 6);
      to[2] = near + g[1] * (1.F / 6);
      to[3] = far + g[1] * (1.F / 12);
      to[4] = far - g[1] * (1.F / 12);
    }
    to[kM + 1] = g[2];
  }
};

template <int kM>
struct InputRule {
  static constexpr int kIn = kM + 2, kOut = kM + 2;

  template <class V>
  GT_INLINE static void apply(const V* d, V* to) {
    if constexpr (kM == 2) {
      to[0] = d[0] - d[2];
      to[1] = d[1] + d[2];
      to[2] = d[2] - d[1];
      to[3] = d[3] - d[1];
    } else {
      const V near[] = {d[4] - 4 * d[2], d[3] - 4 * d[1]};
      const V far[] = {d[4] - d[2], d[3] - d[1]};
      to[0] = 4 * (d[0] - d[2]) + far[0];
      to[1] = near[0] + near[1];
      to[2] = near[0] - near[1];
      to[3] = far[0] + 2 * far[1];
      to[4] = far[0] - 2 * far[1];
      to[5] = d[5] - d[3] - 4 * far[1];
    }
  }
};

template <int kM>
struct OutputRule {
  static constexpr int kIn = kM + 2, kOut = kM;

  template <class V>
  GT_INLINE static void apply(const V* m, V* to) {
    const V near[] = {m[1] + m[2], m[1] - m[2]};
    if constexpr (kM == 2) {
      to[0] = m[0] + near[0];
      to[1] = near[1] + m[3];
    } else {
      const V far[] = {m[3] + m[4], m[3] - m[4]};
      to[0] = m[0] + near[0] + far[0];
      to[1] = near[1] + 2 * far[1];
      to[2] = near[0] + 4 * far[0];
      to[3] = near[1] + 8 * far[1] + m[5];
    }
  }
};

struct GradientRule {
  static constexpr int kIn = 2, kOut = 4;

  template <class V>
  GT_INLINE static void apply(const V* y, V* to) {
    to[0] = y[0];
    to[1] = y[0] + y[1];
    to[2] = y[0] - y[1];
    to[3] = y[1];
  }
};

struct TapsRule {
  static constexpr int kIn = 4, kOut = 3;

  template <class V>
  GT_INLINE static void apply(const V* m, V* to) {
    const V middle = (m[1] + m[2]) * 0.5F;
    to[0] = m[0] + middle;
    to[1] = (m[1] - m[2]) * 0.5F;
    to[2] = middle + m[3];
  }
};

// The three rules of F(2, kTaps). In each, the first part goes to the first output, the last to the
// last, and any second one to both. So a shorter piece's products can be added to a longer one's.
template <int kTaps>
struct PieceRules;

template <int kSize>
struct Unchanged {
  static constexpr int kIn = kSize, kOut = kSize;

  template <class V>
  GT_INLINE static void apply(const V* from, V* to) {
    GT_UNROLL
    for (int i = 0; i < kSize; ++i) to[i] = from[i];
  }
};

// For an axis of one pixel.
template <>
struct PieceRules<0> {
  using Weights = Unchanged<1>;
  using Inputs = Unchanged<1>;
  using Outputs = Unchanged<1>;
};

template <>
struct PieceRules<1> {
  struct Weights {
    static constexpr int kIn = 1, kOut = 2;

    template <class V>
    GT_INLINE static void apply(const V* g, V* to) {
      to[0] = to[1] = g[0];
    }
  };
  using Inputs = Unchanged<2>;
  using Outputs = Unchanged<2>;
};

template <>
struct PieceRules<2> {
  struct Weights {
    static constexpr int kIn = 2, kOut = 3;

    template <class V>
    GT_INLINE static void apply(const V* g, V* to) {
      to[0] = g[0];
      to[1] = g[0] + g[1];
      to[2] = g[1];
    }
  };
  struct Inputs {
    static constexpr int kIn = 3, kOut = 3;

    template <class V>
    GT_INLINE static void apply(const V* d, V* to) {
      to[0] = d[0] - d[1];
      to[1] = d[1];
      to[2] = d[2] - d[1];
    }
  };
  struct Outputs {
    static constexpr int kIn = 3, kOut = 2;

    template <class V>
    GT_INLINE static void apply(const V* m, V* to) {
      to[0] = m[0] + m[1];
      to[1] = m[1] + m[2];
    }
  };
};

template <>
struct PieceRules<3> {
  using Weights = WeightRule<2>;
  using Inputs = InputRule<2>;
  using Outputs = OutputRule<2>;
};

template <class F, class Down, class Across = Down>
void transform(const conv::Transform& given) {
  using V = Vec<F, float>;
  const conv::Transform of = given;
  for (Index row = 0; row < of.rows; ++row) {
    for (Index q = 0; q < of.vectors * kCount<V>; q += kCount<V>) {
      const float* from = of.from + row * of.from_row + q;
      float* to = of.to + row * of.to_row + q;
      opaque(from);
      V half[Across::kIn][Down::kOut];  // by column
      GT_UNROLL
      for (int j = 0; j < Across::kIn; ++j) {
        V column[Down::kIn];
        GT_UNROLL
        for (int i = 0; i < Down::kIn; ++i)
          column[i] = F::load(from + of.parts[i * Across::kIn + j].plane);
        Down::apply(column, half[j]);
      }
      GT_UNROLL
      for (int i = 0; i < Down::kOut; ++i, to += of.to_line) {
        V line[Across::kIn];
        V done[Across::kOut];
        GT_UNROLL
        for (int j = 0; j < Across::kIn; ++j) line[j] = half[j][i];
        Across::apply(line, done);
        GT_UNROLL
        for (int j = 0; j < Across::kOut; ++j, to += of.to_part) {
          opaque(to);
          F::store(to, Across::kOut < Across::kIn && of.adds ? F::load(to) + done[j] : done[j]);
        }
      }
    }
  }
}

template <class F, int kM>
constexpr conv::Winograd kWinograd{transform<F, WeightRule<kM>>, transform<F, InputRule<kM>>,
                                   transform<F, OutputRule<kM>>};

template <class F, int kDown, int kAcross, class Down = PieceRules<kDown>,
          class Across = PieceRules<kAcross>>
constexpr conv::Winograd kPiece{transform<F, typename Down::Weights, typename Across::Weights>,
                                transform<F, typename Down::Inputs, typename Across::Inputs>,
                                transform<F, typename Down::Outputs, typename Across::Outputs>};

}  // namespace gt::simd
