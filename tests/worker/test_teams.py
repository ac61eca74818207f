"""Which plans get how many threads, and how many are verified."""

import pytest

from tuned import Problem
from tuned.buckets import bucket_of
from tuned.native.bridge import _native, native_of
from tuned.orders import Room, Tune
from tuned.results import DEFAULT, Mode
from tuned.worker.cpu import CpuTuner


def tuned(problem, threads, **fields):
    order = Tune(
        problem=problem,
        mode=Mode(threads, onednn=False),
        libraries={},
        budget_s=0.3,
        margin=1.03,
        rotation_bytes=0,
        **fields,
    )
    return CpuTuner(_native.Marker(-1)).tune(order)


@pytest.fixture(autouse=True)
def torch_as_it_was():
    import torch

    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
    torch.backends.mkldnn.enabled = True


def on_trial(problem, **fields):
    return tuned(problem, 2, method="verify", trials=True, bucket=bucket_of(problem), **fields)


def test_a_race_on_one_thread_gives_its_winner_only_that_thread():
    problem = Problem.mm(48, 80, 96, "float16")  # on which PyTorch is tens of times slower
    result = tuned(problem, 2, method="provisional")
    assert result.provisional and result.winner == _native.with_team(result.winner, 1)
    # PyTorch's time, shared among so many, would beat it.
    assert tuned(problem, 1024, method="provisional").winner == DEFAULT


@pytest.mark.parametrize("problem", [Problem.mm(64, 512, 512), Problem.attention(64, 64, 64)])
def test_a_crowded_machine_gets_a_plan_for_one_thread_if_that_could_win(problem):
    def has_one(default_s, is_crowded):
        result = on_trial(problem, default_s=default_s, room=Room(is_crowded=is_crowded))
        return any(name == _native.with_team(name, 1) for name in result.trials.names)

    assert [has_one(0.01, True), has_one(1e-6, True), has_one(0.01, False)] == [True, False, False]


def test_a_neighbours_winner_leaves_less_to_verify():
    problem = Problem.mm(64, 512, 512)
    planned = _native.candidate_names(native_of(problem), 2, [], [])
    counts = [len(on_trial(problem, hints=hints).trials.names) for hints in ([], planned[-1:])]
    assert counts == [3, 2] and on_trial(problem, hints=planned[2:3]).trials.names == (planned[2],)
