// What the daemon's results become inside a program, and how they reach its calls.
//
// Only one thread at a time may use the functions here, except for those on editions.
#pragma once

#include <string>
#include <vector>

#include "backends/backend.h"
#include "cuda/trial.h"
#include "routing/back_off.h"
#include "routing/slots.h"
#include "routing/trial.h"

namespace gt {

struct Rule {
  std::string key;  // of the stored result
  std::shared_ptr<const Problem> problem;
  Mode mode;
  std::string winner;  // empty for the default
  double speedup = 1;
  double seconds = 0;  // of one call; 0 if nothing has been timed
  // Without a range the rule holds for `problem` alone. Only a range on the CPU leaves strides
  // open.
  bool ranged = false;
  Sizes low{};
  Sizes high{};
  // The whole bucket has been looked at, so its other shapes are no misses.
  bool is_for_bucket = false;
  Sizes bucket_low{};
  // Verified candidates for the program to judge, and what one must gain. With a margin of 0 the
  // program judges nothing, not even the winner.
  std::vector<std::string> trials{};
  double margin = 0;
  double created = 0;                        // tells a result from the one that it replaced
  std::shared_ptr<const cuda::Code> code{};  // our own, on a GPU that needs it

  // `stage` fills the rest in. On the CPU, kernels are by contestant, with null for the default.
  Slot* slot = nullptr;
  std::vector<std::string> contestants{};
  std::vector<const Kernel*> kernels{};
  Trial* trial = nullptr;
  BackOff* not_finite = nullptr;
  const cuda::Winner* on_gpu = nullptr;
  cuda::Trial* gpu_trial = nullptr;
};

// Loads the rule's kernels, and returns the rule's one lasting copy, which no call sees yet. Null
// if the table is full. Throws std::runtime_error.
const Rule* stage(Rule rule, const std::vector<Library>& libraries);
// Changes the rules that calls see. It touches only these rules' slots.
void publish(const std::vector<const Rule*>& added, const std::vector<const Rule*>& removed);

// Each `publish` makes a new edition of the rules, and a thread can go back to an earlier one.
constexpr Index kLatest = INT64_MAX;
inline thread_local Index edition_in_use = kLatest;
// The one that this thread's calls see now.
Index edition();
// Returns what the thread had asked for before, which at first is kLatest.
Index use_edition(Index edition);

// From here on, every shape keeps the kernel that it has.
void stop_trials();
inline std::atomic<bool> trials_stopped{false};
// What trials on the CPU have added to the program's time.
double trial_seconds();

// What the program's own calls have shown of one result.
struct LiveVerdict {
  std::string key;
  double created;
  std::string winner;  // empty for the default
  double speedup;
  double default_seconds;  // scaled to the rule's problem
  int pairs;
  std::vector<std::string> beaten;
};

// At most `most` of those that have changed since they were last taken. A new speed-up alone is a
// change only with `figures_too`.
std::vector<LiveVerdict> take_verdicts(std::size_t most, bool figures_too);

}  // namespace gt
