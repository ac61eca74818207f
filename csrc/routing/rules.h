// What the daemon's results become inside a program, and how they reach its calls.
//
// Only one thread at a time may use the functions here, except for those on generations.
#pragma once

#include <string>
#include <vector>

#include "cuda/winner.h"
#include "routing/audit.h"
#include "routing/back_off.h"
#include "routing/slots.h"
#include "routing/trial.h"

namespace gt {

struct Contestant {
  std::optional<std::string> name;  // none is the default
  const CpuKernel* on_cpu = nullptr;
  const cuda::Winner* on_gpu = nullptr;
};

struct Span {
  Axes low;
  Axes high;
};

struct Rule {
  std::string key;  // of the stored result
  std::shared_ptr<const Problem> problem;
  Mode mode;
  std::optional<std::string> winner{};  // none is the default
  double speedup = 1;
  std::optional<double> seconds{};  // of one call, if anything has been timed
  // Without this the rule holds for `problem` alone. Only on the CPU does it leave strides open.
  std::optional<Span> covers{};
  // If a whole bucket has been looked at, whose other shapes are then no misses.
  std::optional<Span> bucket{};
  // Verified candidates for the program to judge, and what one must gain. With no margin the
  // program judges nothing, not even the winner.
  std::vector<std::string> trials{};
  std::optional<double> margin{};
  double created = 0;                        // tells a result from the one that it replaced
  std::shared_ptr<const cuda::Code> code{};  // our own, on a GPU that needs it

  // `stage` fills the rest in. A rule whose only contestant is the default has no trial.
  Slot* slot = nullptr;
  std::vector<Contestant> contestants{};
  Trial* trial = nullptr;
  BackOff* not_finite = nullptr;
};

// Loads the rule's kernels, and returns the rule's one lasting copy, which no call sees yet. Null
// if the table is full. Throws std::runtime_error.
const Rule* stage(Rule rule, const std::vector<Library>& libraries);
// Changes the rules that calls see. It touches only these rules' slots.
void publish(const std::vector<const Rule*>& added, const std::vector<const Rule*>& removed);

// Each `publish` makes a new generation of the rules, and a thread can go back to an earlier one.
constexpr Index kLatest = INT64_MAX;
inline thread_local Index generation_in_use = kLatest;
// The one that this thread's calls see now.
Index generation();
// Returns what the thread had asked for before, which at first is kLatest.
Index use_generation(Index generation);

// While paused, every call is left to PyTorch. A change makes a new generation too.
void set_paused(bool paused);
bool is_paused();  // in this thread's generation
inline std::atomic<bool> was_ever_paused{false};

// While set, this thread's calls run the kernels in use, and take no part in trials. Those go on
// afterwards, even for calls that have used an earlier generation.
inline thread_local bool trials_paused = false;

// From here on, every shape keeps the kernel that it has.
void stop_trials();
inline std::atomic<bool> trials_stopped{false};
// What trials have added to the program's time.
double trial_seconds();

// What the program's own calls have shown of one result.
struct LiveVerdict {
  std::string key;
  double created;
  std::optional<std::string> winner;  // none is the default
  double speedup;
  std::optional<double> default_seconds;  // scaled to the rule's problem
  int pairs;
  std::vector<std::string> beaten;
};

// At most `most` of those that have changed since they were last taken. A new speed-up alone is a
// change only with `figures_too`.
std::vector<LiveVerdict> take_verdicts(std::size_t most, bool figures_too);

}  // namespace gt
