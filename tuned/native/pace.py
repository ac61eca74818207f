"""`python -m tuned.native.pace` prints how many operations a second our kernels do on one thread.

It is a process of its own, since a program runs no kernel that a worker has not verified.
"""

from tuned.native.module import _native

if __name__ == "__main__":
    for name in ("float32", "bfloat16", "float16", "float64"):
        print(name, _native.measure_pace(getattr(_native.DType, name)))
