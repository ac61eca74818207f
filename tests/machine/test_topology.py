"""The description of the machine, and the idle test, on made-up trees of real machines."""

import pytest
from support import machines
from support.machines import write

from tuned.daemon.devices.idle import Usage, free_cpus
from tuned.machine import topology
from tuned.machine.cgroups import Cgroups, Quota

MIB = 2**20
FACTS = ("cores", "fast_cores", "slow_speed", "domains", "nodes", "level1", "level2")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    names = "dual_epyc", "xeon_in_sub_numa_mode", "hybrid_laptop", "graviton", "pod"
    return {name: getattr(machines, name)(tmp_path_factory.mktemp(name)) for name in names}


@pytest.mark.parametrize(
    ("name", "facts", "usable", "cache_for_two", "cache_for_all"),
    [
        ("dual_epyc", (128, 128, 1, 16, 2, 32768, MIB / 2), 256, 64, 512),
        ("xeon_in_sub_numa_mode", (48, 48, 1, 4, 4, 49152, 2 * MIB), 96, 52.5, 105),
        ("hybrid_laptop", (14, 6, 0.5, 1, 1, 49152, 1.25 * MIB), 20, 24, 24),
        ("graviton", (64, 64, 1, 1, 1, 65536, MIB), 64, 32, 32),
        ("pod", (48, 48, 1, 4, 4, 49152, 2 * MIB), 2, 52.5, 105),
    ],
)
def test_real_machines(made, name, facts, usable, cache_for_two, cache_for_all):
    machine = made[name]
    assert tuple(machine.for_planner()[fact] for fact in FACTS) == facts
    assert machine.usable_cpus() == usable
    assert [machine.cache_bytes(n) / MIB for n in (2, 0)] == [cache_for_two, cache_for_all]


def test_siblings_share_a_domain(made):
    domains = made["dual_epyc"].for_planner()["domain_of_cpu"]
    assert domains[:128] == domains[128:] == [cpu // 8 for cpu in range(128)]
    assert made["hybrid_laptop"].cores[-1].level2 == MIB / 2


def test_a_mask_of_two_siblings_is_one_core(tmp_path):
    machine = machines.pod(tmp_path, allowed=[13, 61])
    assert (len(machine.cores), machine.domain_bytes, machine.online) == (1, (26.25 * MIB,), 96)


def test_a_machine_that_shows_nothing_has_a_core_for_each_cpu(tmp_path):
    machine = topology.read([0, 1, 2], tmp_path)
    assert (len(machine.cores), machine.usable_cpus(), machine.cache_bytes(0)) == (3, 3, 32 * MIB)


V1 = {
    "proc/self/cgroup": "4:memory:/docker/a/inner\n2:cpu,cpuacct:/docker/a/inner\n0::/",
    "proc/self/mountinfo": (
        "1 0 0:1 /docker/a /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
        "2 0 0:2 /docker/a /my\\040groups rw - cgroup cgroup rw,memory\n"
        "3 0 0:3 / /sys/fs/cgroup/unified rw - cgroup2 none rw"
    ),
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": 25_000,
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 100_000,
    "sys/fs/cgroup/cpu,cpuacct/cpuacct.usage": 2 * 10**9,
    "sys/fs/cgroup/cpu,cpuacct/inner/cpu.cfs_quota_us": -1,
    "my groups/memory.limit_in_bytes": 1000,
    "my groups/memory.usage_in_bytes": 700,
    "my groups/memory.stat": "inactive_file 5\ntotal_inactive_file 100",
    "my groups/inner/memory.limit_in_bytes": 2**63 - 4096,
}
V2 = {
    "proc/self/cgroup": "0::/a/b",
    "proc/self/mountinfo": "3 0 0:3 / /cg rw - cgroup2 none rw",
    "cg/a/cpu.max": "25000 100000",
    "cg/a/cpu.stat": "usage_usec 2000000",
    "cg/a/memory.max": 5000,
    "cg/a/b/memory.max": "max",
    "cg/a/b/memory.high": 1000,
    "cg/a/b/memory.current": 700,
    "cg/a/b/memory.stat": "anon 5\ninactive_file 100",
}


@pytest.mark.parametrize("files", [V1, V2])
def test_the_tightest_limit_counts_at_any_level(tmp_path, files):
    write(tmp_path, files)
    limits = Cgroups(tmp_path)
    assert (limits.quotas(), limits.memory(9000, 8000)) == ([Quota(0.25, 2, 0)], (1000, 400))


def free(machine, threads, busy, quotas=((), ())):
    return free_cpus(machine, threads, Usage(0, {}, quotas[0]), Usage(1, busy, quotas[1]))


def test_a_busy_cores_sibling_is_not_free(made):
    epyc, one_on_each = made["dual_epyc"], dict.fromkeys(range(128), 1)
    assert not free(epyc, 128, one_on_each) and not free(epyc, 1, one_on_each)
    assert free(epyc, 64, dict.fromkeys(range(128, 192), 1)) == {*range(64, 128), *range(192, 256)}


def test_a_sibling_outside_the_mask_counts(tmp_path):
    machine = machines.xeon_in_sub_numa_mode(tmp_path, allowed=[0, 1])
    assert free(machine, 2, {2: 1}) == {0, 1} and not free(machine, 2, {48: 1})


def test_a_large_machine_is_idle_despite_noise_and_on_its_other_cores(made):
    graviton, noise = made["graviton"], dict.fromkeys(range(64), 0.015)
    assert len(free(graviton, 0, noise)) == 64
    assert not free(graviton, 64, noise | {5: 1}) and len(free(graviton, 16, noise | {5: 1})) == 63
    assert not free(graviton, 16, dict.fromkeys(range(64), 0.3))


@pytest.mark.parametrize(
    ("cores", "used", "throttled", "is_free"),
    [
        (2, 0.01, 0, True),
        (2, 1, 0, False),
        (8, 1, 0, True),
        (0.25, 0.2, 0, False),
        (2, 0, 1, False),
    ],
)
def test_a_race_takes_no_quota_that_a_program_is_using(made, cores, used, throttled, is_free):
    quotas = [Quota(cores, 0, 0)], [Quota(cores, used, throttled)]
    assert bool(free(made["pod"], 2, {}, quotas)) == is_free
