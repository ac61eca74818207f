"""The audit in real programs, with a library that is right in a worker and wrong afterwards.

tests/csrc/test_kernels.py holds each operator's bounds against extreme values and planted errors.
"""

import json

import pytest
from support.programs import program
from support.site import new_site, until

from tuned import Problem
from tuned.protocol import WrongOutput

pytestmark = [pytest.mark.slow, pytest.mark.by_fork]

PROBLEM = Problem.mm(6, 16, 24)
MULTIPLY = """
        x, w = torch.ones(6, 24), torch.ones(24, 16)

        def ran_tuned(value=1.0):
            before = tuned.stats().tuned_calls
            assert ((x * value) @ w == 24 * value).all()
            return tuned.stats().tuned_calls > before
"""


@pytest.fixture(scope="module")
def exported():
    with new_site(by_fork=True) as made:
        calls = "tuned.enable(); ran_tuned(); (x @ w).addmm_(x, w); assert tuned.wait(200)"
        made.python(program(MULTIPLY + calls))
        made.run("export", made.folder / "file")
        return (made.folder / "file").read_text()


def file_won_by(site, exported, fault):
    """The library is too slow to win a race, so an exported file is made to say that it did."""
    site.use_libraries(fault, tuning={"trials": False})
    site.env["WRONG_FLAG"] = str(site.folder / "flag")
    site.serve()
    document = json.loads(exported)
    (bundle,) = document["bundles"]
    bundle["environment"] = json.loads(site.http("GET", "/v1/environment?device=cpu")[1])
    for result in bundle["results"]:
        result |= {"winner": f"cblas:lib{fault}.so", "covers": None, "speedup": 2}
    (site.folder / "file").write_text(json.dumps(document))
    return site.folder / "file"


def run(site, source, *flags):
    return site.run("run", *flags, "--", *site.script(program(MULTIPLY + source)))


def outcome_in_worker(site):
    return until(lambda: [f for f in site.client().faults() if "; " in f.message])[0]


def test_a_programs_word_drops_the_kernel_there_and_nowhere_else(site, exported):
    site.run("import", file_won_by(site, exported, "wrong_on_large_values"))
    source = """
        until(lambda: list(tuned.hook.rules.table.table.rules_for(-1)))
        assert not ran_tuned(4096.0) and not ran_tuned()  # its first call is audited, unasked
        assert tuned.stats().bypassed["dropped"] == 2
        (shown,) = until(lambda: [p for p in tuned.Client().programs().programs if p.wrong_outputs])
        assert "mm 6x16x24" in shown.wrong_outputs[0]
    """
    said = run(site, source).stderr
    assert said.count("RuntimeWarning") == 1 and "WRONG: the kernel cblas:libwrong_on" in said

    fault = outcome_in_worker(site)
    assert (fault.kind, fault.problem.identity, fault.blamed) == ("audit", PROBLEM.identity, False)
    assert "passed in a worker" in fault.message and "4096" not in site.log.read_text().split()
    until(lambda: "audit" in site.kinds())
    assert site.health().status == "degraded" and site.client().quarantine() == []
    run(site, "until(ran_tuned)")


def test_a_workers_confirmation_quarantines_it(site, exported):
    site.run("import", file_won_by(site, exported, "wrong_once_flagged"))
    source = """
        until(ran_tuned)
        open(os.environ["WRONG_FLAG"], "w").close()
        assert not ran_tuned()
    """
    run(site, source, "--audit")
    assert "failed in a worker too, and is quarantined" in outcome_in_worker(site).message
    (ban,) = site.client().quarantine()
    assert ban.candidate not in [result.winner for result in site.client().results()]


def test_later_calls_are_sampled(site, exported):
    source = """
        assert ran_tuned()
        large = x * 4096
        until(lambda: [large @ w for _ in range(100)] and tuned.stats().wrong_outputs, period=0)
        assert not ran_tuned(4096.0)
    """
    run(site, source, "--results", file_won_by(site, exported, "wrong_on_large_values"))


def test_a_pinned_call_in_place_gets_pytorchs_result(site, exported):
    source = """
        total = torch.full((6, 16), 3.0)
        assert (total.addmm_(x, w) == 27).all() and tuned.stats().tuned_calls == 1
        assert (total.addmm_(x * 4096, w) == 27 + 24 * 4096).all()
        assert tuned.stats().bypassed["dropped"] == 1
    """
    file = file_won_by(site, exported, "wrong_on_large_values")
    summary = run(site, source, "--audit", "--json", "--results", file).stderr.splitlines()[-1]
    assert len(json.loads(summary)["wrong_outputs"]) == 1 and site.client().faults() == []


def test_the_reproducible_mode_raises(site):
    """No kernel can get an output right whose two rows are one page, mapped twice."""
    source = """
        import ctypes, mmap
        page, file = mmap.PAGESIZE, os.memfd_create("row")
        os.truncate(file, page)
        both = mmap.mmap(-1, 2 * page)
        out = torch.frombuffer(both, dtype=torch.float32).view(2, -1)
        fixed = mmap.MAP_SHARED | 0x10
        for row in out:
            ctypes.CDLL(None).mmap(ctypes.c_void_p(row.data_ptr()), page, 3, fixed, file, 0)
        x, w = torch.randn(2, 8), torch.randn(8, out.shape[1])
        try:
            torch.mm(x, w, out=out)
        except RuntimeError as error:
            print(error)
        torch.testing.assert_close(x @ w, (x[:, :, None] * w).sum(1))
    """
    site.serve()
    assert "would not be reproducible" in run(site, source, "--reproducible").stdout
    assert "passed in a worker" in outcome_in_worker(site).message


def test_weights_that_another_thread_is_writing_are_no_alarm(site):
    source = """
        import threading
        x, w, done = torch.randn(64, 512), torch.randn(512, 512), threading.Event()
        def train():
            while not done.is_set():
                w.add_(0.01)
        threading.Thread(target=train).start()
        try:
            for _ in range(300):
                x @ w
        finally:
            done.set()
        assert tuned.stats().audited_calls == 300 and not tuned.stats().wrong_outputs
    """
    run(site, source, "--reproducible", "--audit")


def test_only_news_is_recorded_and_one_user_cannot_flood_the_faults(site):
    site.serve()

    def report(kernel, **more):
        return site.http("POST", "/v1/wrong_outputs", {"kernel": kernel, **more})[0]

    assert [report(""), report("a\x1b[2J"), report("a", values=[1])] == [400] * 3
    assert [report("same") for _ in range(30)] == [200] * 30 and len(site.client().faults()) == 1
    assert [report(f"other{n}") == 200 for n in range(21)] == [True] * 19 + [False] * 2
    assert site.client().quarantine() == []
    assert set(WrongOutput.__struct_fields__) == {"kernel", "problem", "mode"}


def test_a_tuned_call_has_its_kernels_name_in_the_profiler(site, has_a_winner):
    source = """
        tuned.enable(), until(is_tuned)
        with torch.profiler.profile() as profile:
            a @ b, a.double() @ b.double()
        (ours,) = [event for event in profile.events() if event.name.startswith("gemm_tuned::")]
        (result,) = [r for r in tuned.Client().results() if r.problem.dtype == "float16"]
        assert (ours.name, ours.cpu_parent.name) == (f"gemm_tuned::{result.winner}", "aten::mm")
    """
    site.python(program(source))
