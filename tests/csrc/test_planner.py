"""The planner on machines that are only described to it."""

import re

import pytest
from support import machines

from tuned import Problem
from tuned.machine import topology
from tuned.native.bridge import _native, describe_topology, native_of


@pytest.fixture
def plans_on(tmp_path):
    def plans(machine, problem, threads):
        describe_topology(getattr(machines, machine)(tmp_path / machine))
        return _native.candidate_names(native_of(problem), threads, [], [])

    yield plans
    describe_topology(topology.own())


def team_of(name, threads):
    return int((re.findall(r"_t(\d+)", name) or [threads])[0])


def test_a_small_multiply_is_not_worth_waking_a_large_team(plans_on):
    problem = Problem.linear(4, 128, 128)
    assert team_of(plans_on("graviton", problem, 2)[0], 2) == 2
    assert team_of(plans_on("dual_epyc", problem, 128)[0], 128) == 1


def test_once_memory_is_saturated_smaller_teams_stay_in_the_list(plans_on):
    names = plans_on("graviton", Problem.linear(1, 4096, 4096), 64)
    assert min(team_of(name, 64) for name in names[:10]) in (16, 32)


def test_slow_cores_get_no_fixed_share(plans_on):
    assert "_d" in plans_on("hybrid_laptop", Problem.linear(1024, 4096, 1024), 14)[0]


def test_sharing_packs_each_operand_once_for_a_cache_domain(plans_on):
    problem = Problem.linear(2048, 2048, 512, "bfloat16")
    name = "packed2_256x1024x512_b32_p1_grid"
    plans_on("graviton", problem, 64)
    alone, shared = (_native.load_of(native_of(problem), n, 64) for n in (name, f"{name}_shared"))
    assert shared[2] == pytest.approx(2 * 2048 * 512 * 4) and alone[2] > 6 * shared[2]
    assert shared[1] == alone[1] and sum(shared[1]) == problem.flops / 2
