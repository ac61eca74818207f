"""A program's way to have the plain kernel checked in another process. It exits with the cause."""

import sys

from tuned.native.bridge import _native

if __name__ == "__main__":
    sys.exit(_native.check_order() or 0)
