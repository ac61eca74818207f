// What a process that tries candidates does about fatal signals.
#pragma once

namespace gt {

// A fault in a guard page is forgiven (memory.h). Any other fatal signal prints the native stack
// to stderr and goes on to the handler that was there before. Only the first call does anything.
void install_signal_handlers();

}  // namespace gt
