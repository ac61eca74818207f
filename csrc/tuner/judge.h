// Deciding from pairs of timed calls whether a challenger is faster than the kernel in use. It is
// fed with numbers: no clock and no kernel appears here.
//
// A coin says which call of a pair the challenger runs. So however the calls differ, a challenger
// that gains no more than the margin is ahead in at most half of the pairs. The judge bets on its
// being ahead in four of five. A stake in such a game grows a hundredfold with a chance of at most
// 1%, however often one looks (Ville's inequality).
#pragma once

#include <cstdint>

namespace gt {

class Judge {
 public:
  enum class Ruling : std::uint8_t { open, wins, loses };

  static constexpr int kMostPairs = 64;

  explicit Judge(double margin) : margin_(margin) {}

  // Ten good pairs in a row win, and four bad ones lose.
  Ruling add(double in_use_seconds, double challenger_seconds) {
    stake_ *= in_use_seconds > margin_ * challenger_seconds ? 1.6 : 0.4;
    if (stake_ >= kWinningStake) return Ruling::wins;
    return stake_ <= kLosingStake || ++pairs_ >= kMostPairs ? Ruling::loses : Ruling::open;
  }

  [[nodiscard]] bool is_ahead() const { return stake_ > 1; }

 private:
  static constexpr double kWinningStake = 100;
  static constexpr double kLosingStake = 0.05;

  double margin_;
  double stake_ = 1;
  int pairs_ = 0;
};

}  // namespace gt
