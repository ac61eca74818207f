// The watchdog inside a program. A worker verifies a kernel on random values, at a few sizes. The
// audit compares a few of its outputs with float64 on the program's own values and sizes: in its
// first call at each size, and then in a sample of its calls.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "ops/operators.h"

namespace gt {

// One for each name, shared by all the rules that have it.
struct CpuKernel {
  std::string name;
  std::unique_ptr<Kernel> code;
  mutable std::atomic<bool> was_wrong{false};
};

// What is known of a kernel's first wrong output. It holds no value of any tensor.
struct WrongOutput {
  std::string kernel;
  std::shared_ptr<Problem> problem;
  Mode mode;
};

struct Audited {
  bool is_right = true;
  double seconds = 0;  // that the audit added to the call
};

// Runs the kernel, and audits the call if that is due at `start`. After a wrong output, the inputs
// are as they were before the call. Throws as Kernel::run does.
Audited run_audited(const CpuKernel& kernel, const Problem& call, const Mode& mode,
                    Scratch& scratch, double start);

inline std::atomic<bool> audits_every_call{false};
// Called after each new entry in `wrong_outputs`, on the thread of that call.
inline std::atomic<void (*)()> on_wrong_output{nullptr};

// The oldest first.
std::vector<WrongOutput> wrong_outputs();

struct AuditTotals {
  Index calls;
  double seconds;
  double largest_error;  // of the outputs that were right, relative to the size of their terms
};
AuditTotals audit_totals();
void reset_audit_totals();

}  // namespace gt
