"""Freed memory is kept only for a program that would take page faults, and only while it works."""

import pytest
from support.programs import program

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("built_hook")]

# Each step frees 40 MB at the top of the heap, in blocks of 2 MB.
STEPS = """
        import ctypes, psutil, resource
        from tuned.hook import freed_memory
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        libc.prctl(41, 1, 0, 0, 0)  # PR_SET_THP_DISABLE, since huge pages take few faults
        freed_memory._IDLE_S = 1
        freed_memory._MANY_FAULTS_A_SECOND = 500  # other tests take most of the cores
        blocks = (ctypes.c_void_p * 20)()

        def is_kept(multiplies=True):
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            multiplies and a[:2] @ b
            for place in range(20):
                blocks[place] = ctypes.memset(libc.malloc(2 << 20), 1, 2 << 20)
            for place in range(20):
                libc.free(ctypes.c_void_p(blocks[place]))
            return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before < 100

        def is_ever_kept(seconds, multiplies=True):
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                if is_kept(multiplies):
                    return True
            return False

        tuned.enable(start_daemon=False)
"""


@pytest.mark.parametrize("first", ["", "if os.fork(): sys.exit(os.wait()[1] != 0)"])
def test_it_is_kept_for_a_program_that_multiplies_and_given_back_when_that_idles(site, first):
    source = f"""
        {first}
        assert not is_ever_kept(1.5, multiplies=False)
        assert is_ever_kept(60)
        resident = psutil.Process().memory_info().rss
        while psutil.Process().memory_info().rss > resident - (30 << 20):
            time.sleep(0.5)
        assert not is_kept() and is_kept()
    """
    site.python(program(STEPS + source))


@pytest.mark.parametrize(
    ("variables", "first"),
    [
        ({"GEMM_TUNED_KEEP_MEMORY": "0"}, ""),
        ({"MALLOC_TRIM_THRESHOLD_": "1000000"}, ""),
        ({}, "tuned.disable()"),
        ({}, "freed_memory._LEAST_ROOM_BYTES = 1 << 60"),
    ],
)
def test_it_is_not_kept_against_the_users_wish_or_without_room(site, variables, first):
    site.env |= variables
    site.python(program(f"{STEPS}\n{first}\nassert not is_ever_kept(2.5)"))
