"""Whatever goes wrong in one round of reporting, the next go on, and `wait` tells the truth."""

import pytest
from support.programs import program
from support.site import compile_library, new_site

pytestmark = [pytest.mark.slow, pytest.mark.by_fork]


@pytest.fixture(scope="module")
def served():
    with new_site(by_fork=True) as made:
        made.configure(tuning={"trials": False, "budget_s": 0.1}, cpu={"max_teraflop": 1e-4})
        made.serve()
        yield made


@pytest.fixture
def run(served):
    served.client().forget_all()
    return lambda source: served.python(program(source)).stderr


def test_wait_is_false_while_a_shape_cannot_be_tuned_and_the_others_are(run):
    source = """
        tuned.enable()
        assert not is_tuned() and tuned.wait(200)
        torch.ones(600, 600) @ torch.ones(600, 600)  # more than the daemon accepts
        assert not is_tuned(9) and not tuned.wait() and is_tuned(9)
        assert not tuned.wait()
        assert [shape.problem.m for shape in tuned.stats().untuned] == [600]
    """
    assert run(source) == ""


REFUSALS = {
    "by Problem": """
        tuned.operators.conv.LARGEST_IMAGE = 8
        torch.nn.functional.conv2d(torch.ones(1, 16, 20, 20), torch.ones(16, 16, 3, 3))
    """,
    "when it is decoded": """
        from tuned.hook.rules import sources
        real = sources.miss_of
        def miss_of(tally, workspaces):
            miss = real(tally, workspaces)
            miss.calls = -1 if miss.problem.m == 3 else miss.calls
            return miss
        sources.miss_of = miss_of
        a[:3] @ b
    """,
}


@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_miss_that_is_refused_spoils_neither_the_others_nor_stats(run, refusal):
    source = f"""
        tuned.enable()
        {REFUSALS[refusal]}
        assert not is_tuned() and not tuned.wait() and is_tuned()
        assert tuned.stats().bypassed["untuned"] == 2
        tuned.Client().forget_all()
        until(lambda: not is_tuned())
    """
    assert run(source).count("gemm-tuned: one of the program's shapes cannot be tuned") == 1


def test_reporting_outlives_rounds_that_raise_and_wait_gives_up_on_them(run):
    source = """
        from tuned.native.bridge import _native
        tuned.enable()
        real, _native.totals = _native.totals, lambda: [][int(time.time() * 1e6)]
        assert not is_tuned() and not tuned.wait()
        _native.totals = real
        assert tuned.wait(200) and is_tuned()
        tuned.Client().forget_all()
        until(lambda: not is_tuned())
    """
    assert run(source).count("gemm-tuned: a round of reporting failed (IndexError") == 1


def test_winners_arrive_though_the_daemon_refuses_every_report(run):
    source = """
        from tuned.native.bridge import _native
        tuned.enable()
        assert not is_tuned() and tuned.wait(200) and is_tuned()
        _native.totals = lambda: (time.monotonic_ns() * 10**12, 0)
        assert not is_tuned(9) and not tuned.wait()
        tuned.Client().forget_all()
        until(lambda: not is_tuned())
    """
    assert run(source).count("gemm-tuned: the daemon refused a report") == 1


def test_counts_that_are_reset_in_the_middle_of_a_round_do_no_harm(run):
    source = """
        from tuned.native.bridge import _native
        tuned.enable()
        assert not is_tuned() and tuned.wait(200) and is_tuned() and tuned.wait(200)
        real, resets = _native.untuned_shapes, []
        def untuned_shapes(gpu):
            if shapes := real(gpu):
                _native.reset_counts(), resets.append(1)
            return shapes
        _native.untuned_shapes = untuned_shapes
        a[:9] @ b
        until(lambda: resets)
        assert tuned.wait(200)
    """
    assert run(source) == ""


RULES = """
        from tuned.hook.rules.table import table
        from tuned.protocol import Rule
        from tuned.results import Mode
        tuned.enable(start_daemon=False)
        def rule(rows, winner, threads=1):
            mode = Mode(threads, onednn=False)
            return Rule(str(rows), tuned.Problem.mm(rows, 80, 96, "half"), mode, winner, 2)
"""


def test_a_rule_that_cannot_be_used_keeps_no_other_out(site):
    source = f"""{RULES}
        table.update([rule(9, "torch_blas", threads=2**40), rule(48, "mine")], LIBRARIES, True)
        table.apply()
        assert is_tuned()
    """.replace("LIBRARIES", repr({"mine": site.library("none")}))
    assert "a winner is left out" in site.python(program(source)).stderr


@pytest.mark.parametrize("variables", [{}, {"OPENBLAS_THREAD_TIMEOUT": "4"}])
def test_the_environment_is_left_alone_and_an_openblas_that_would_spin_is_not_used(site, variables):
    (site.folder / "threads.c").write_text(
        "int openblas_get_parallel(void) { return 1; }\n"
        "int openblas_get_num_threads(void) { return 8; }\n"
    )
    linked = "-Wl,--no-as-needed", site.library("none")
    library = compile_library(site.folder / "threads.c", site.folder / "libopen.so", *linked)
    site.env.pop("OPENBLAS_THREAD_TIMEOUT", None)
    site.env |= variables
    source = f"""
        sys.addaudithook(lambda event, what: event in ("os.putenv", "os.unsetenv") and print(what))
        {RULES}
        table.update([rule(48, "open")], {{"open": {str(library)!r}}}, reset=True)
        table.apply()
        print(is_tuned())
    """
    done = site.python(program(source))
    assert done.stdout == f"{bool(variables)}\n"
    assert ("with OPENBLAS_THREAD_TIMEOUT=4" in done.stderr) == (not variables)
