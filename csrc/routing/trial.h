// Judging kernels by a program's own calls, on any device. It is fed with numbers, by its caller
// and by a Timer: no clock and no kernel appears here. Contestant 0 is the default.
//
// Challengers come one after the other, each against the contestant in use, in pairs of calls that
// a Judge rules on. Once they are done, the default itself challenges now and then, so that a
// winner that has become slower is demoted. A call runs once, on one contestant, and never waits.
// A challenger runs only if what it is expected to add to the call fits the allowance.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "common/judge.h"
#include "common/timer.h"

namespace gt {

// What all of a process's trials together may add to its time.
class Allowance {
 public:
  explicit Allowance(double started) noexcept : started_(started) {}

  // In seconds. A little is kept for the promising trials, so that the others cannot hold them up.
  [[nodiscard]] double left(double now, bool promising) const;
  void charge(double seconds) { spent_ns_ += static_cast<std::int64_t>(seconds * 1e9); }
  [[nodiscard]] double spent() const { return static_cast<double>(spent_ns_) * 1e-9; }

 private:
  double started_;
  std::atomic<std::int64_t> spent_ns_{0};
};

// What a trial has found so far.
struct Findings {
  int in_use = 0;
  int judged = 0;                        // contestants from 1 up to this have had their trial
  double speedup = 1;                    // of the one in use, over the default
  std::optional<double> default_cost{};  // seconds for each operation
  int pairs = 0;
};

class Trial {
 public:
  struct Turn {
    int contestant;
    bool is_timed;  // `end` must follow the call
  };

  // `start.in_use` and all before it count as judged. A challenger must gain more than `margin`.
  Trial(int contestants, const Findings& start, double margin, Allowance& allowance,
        std::unique_ptr<Timer> timer, std::uint32_t seed);

  [[nodiscard]] int in_use() const { return state_ & ~kStopped; }
  [[nodiscard]] bool may_change() const;
  // Whether every candidate has been judged, so that only the default still challenges.
  [[nodiscard]] bool is_watching() const { return judged_ + 1 >= contestants_; }
  // From here on, `in_use` stays as it is.
  void stop() { state_ |= kStopped; }
  [[nodiscard]] Findings findings() const;

  // Counts a call as `weight` calls, and says whether `begin` is worth asking.
  bool is_due(int weight = 1);
  // Nothing if this call just runs the contestant in use.
  std::optional<Turn> begin(double now, double flops, void* stream);
  // `as_told` is false if the call did not run on its turn's contestant.
  void end(double now, bool as_told, void* stream);

  // Of the contestant in use, by its latest calls. 0 until one is known.
  [[nodiscard]] double usual_seconds(double flops) const { return in_use_cost_ * flops; }
  // Follows every call that ran on another contestant than the default, timed for a pair or not.
  void ran(int contestant, double seconds, double flops, int weight = 1);
  // A guess, for a call that ran on another contestant than the default. Negative if it lost time.
  [[nodiscard]] double saved_by(int contestant, double seconds, double flops) const;
  // What the contestant in use gains over the default at least. Nothing until this program has
  // timed the two often enough.
  [[nodiscard]] std::optional<double> least_speedup() const;

 private:
  static constexpr int kStopped = 1 << 30;

  // The latest few of a series.
  class Recent {
   public:
    void add(double value) { values_[count_++ % values_.size()] = static_cast<float>(value); }
    void scale(double factor);
    [[nodiscard]] std::size_t count() const { return count_; }
    [[nodiscard]] double median() const;
    // A value that the series' true median exceeds with a chance of 96% or more, or 0 if there are
    // too few for that.
    [[nodiscard]] double low() const;

   private:
    std::array<float, 15> values_{};
    std::size_t count_ = 0;
  };

  [[nodiscard]] int challenger() const { return is_watching() ? 0 : judged_ + 1; }
  [[nodiscard]] bool can_afford_challenger(double now, double flops) const;
  std::optional<Turn> next_turn(double now, double flops, void* stream);
  void read_passed_pairs(double now);
  void drop_open_pair() { begun_ -= begun_ % 2; }
  void challenge(double in_use_cost, double challenger_cost);
  void watch(double now, double in_use_cost, double default_cost);
  bool put_in_use(int contestant);

  const int contestants_;
  const double margin_;
  Allowance& allowance_;
  const std::unique_ptr<Timer> timer_;
  std::atomic<int> state_;  // the contestant in use, and kStopped
  std::atomic<int> judged_;
  std::atomic<int> pairs_{0};
  std::atomic<int> calls_to_skip_;
  std::atomic<double> speedup_;
  std::atomic<double> least_speedup_{0};
  std::atomic<double> default_cost_;
  std::atomic<double> in_use_cost_;       // of its latest call
  std::atomic<double> ran_seconds_{0};    // of all calls that `ran` was told of
  std::atomic<bool> is_measured_{false};  // the speed-up is from this program's calls

  std::atomic<bool> busy_{false};  // guards the rest. A call that finds it set is not timed.
  Judge judge_;
  Recent gains_;     // the challenger's over the one in use
  Recent speedups_;  // the one in use's over the default
  // From the race or the trial that it won, where the default ran often. In a watch the default is
  // cold, and looks slower than it is.
  double warm_speedup_;
  double rest_until_ = 0;
  double watch_seconds_ = 0;  // what the default's turns have added
  double best_gain_ = 0;      // of the challenger's pairs; 0 before its first
  std::uint64_t coin_;
  bool challenger_runs_ = false;  // in the next call that is timed
  int cold_turns_ = 0;            // of the challenger
  struct Call {
    double flops;
    bool challenges;
  };
  std::array<Call, Timer::kPlaces> calls_{};  // a ring, in which a pair starts at an even place
  std::size_t begun_ = 0;
  std::size_t read_ = 0;
};

}  // namespace gt
