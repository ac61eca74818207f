"""A script that idles beside the program, and tells `run` which signals it has had too.

Its arguments are the numbers of those signals, which it starts with blocked. For each number that
comes as a byte on stdin, it answers whether that signal has come lately, and forgets it. It ends
with its stdin, and so with `run`.
"""

import os
import signal
import sys
import time

_LATELY_S = 2
"""An older one was not sent to `run`, which would have asked by now."""


def main() -> None:
    numbers = [int(each) for each in sys.argv[1:]]
    heard: dict[int, float] = {}
    for number in numbers:
        signal.signal(number, lambda came, _: heard.update({came: time.monotonic()}))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
    while asked := os.read(0, 1):
        when = heard.pop(asked[0], None)
        os.write(1, b"y" if when is not None and time.monotonic() - when < _LATELY_S else b"n")


if __name__ == "__main__":
    main()
