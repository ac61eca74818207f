#include "tuner/signals.h"

#include <execinfo.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <string_view>

#include "common/memory.h"

namespace gt {
namespace {

std::array<struct sigaction, NSIG> previous;

void print_stack() {
  constexpr std::string_view kTitle = "Native stack (most recent call first):\n";
  std::array<void*, 24> frames{};
  if (write(STDERR_FILENO, kTitle.data(), kTitle.size()) < 0) return;
  backtrace_symbols_fd(frames.data(), backtrace(frames.data(), frames.size()), STDERR_FILENO);
}

void on_signal(int number, siginfo_t* info, void* /*context*/) {
  const int saved = errno;
  if (number != SIGSEGV || info->si_code != SEGV_ACCERR || !forgive_fault(info->si_addr)) {
    print_stack();
    sigaction(number, &previous[number], nullptr);
    raise(number);
  }
  errno = saved;
}

}  // namespace

void install_signal_handlers() {
  static std::once_flag once;
  std::call_once(once, [] {
    void* frame = nullptr;
    backtrace(&frame, 1);  // its first call loads a library, which a handler must not
    struct sigaction action{};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) {
      sigaction(number, &action, &previous[number]);
    }
  });
}

}  // namespace gt
