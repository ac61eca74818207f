"""Made-up trees of /sys and /proc, laid out as Linux does on some real machines."""

from tuned.machine import topology


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def _listed(cpus):
    return ",".join(f"{cpu}-{cpu + 1}" if cpu + 1 in cpus else str(cpu) for cpu in sorted(cpus))


def _tree(root, cores, level2, level3, nodes, sizes):
    """`cores` has each one's cpus. The next three give a core's number the name of its group."""

    def sharers(group_of, core):
        alike = (cpus for other, cpus in enumerate(cores) if group_of(other) == group_of(core))
        return _listed({cpu for cpus in alike for cpu in cpus})

    files = {"cpu/online": _listed({cpu for cpus in cores for cpu in cpus})}
    for core, cpus in enumerate(cores):
        files[f"node/node{nodes(core)}/cpulist"] = sharers(nodes, core)
        first, second, third = sizes(core)
        caches = [(1, "Data", first, _listed(cpus)), (1, "Instruction", 16, _listed(cpus))]
        caches += [(2, "Unified", second, sharers(level2, core))]
        caches += [(3, "Unified", third, sharers(level3, core))]
        for cpu in cpus:
            files[f"cpu/cpu{cpu}/topology/thread_siblings_list"] = _listed(cpus)
            for index, (level, kind, size, shared) in enumerate(caches):
                facts = {
                    "level": level,
                    "type": kind,
                    "size": f"{size}K",
                    "shared_cpu_list": shared,
                }
                files |= {f"cpu/cpu{cpu}/cache/index{index}/{k}": v for k, v in facts.items()}
    write(root / "sys/devices/system", files)


def dual_epyc(root):
    """Two 7763s: 64 cores each, in groups of eight, with SMT."""
    cores = [(core, core + 128) for core in range(128)]
    _tree(root, cores, int, lambda c: c // 8, lambda c: c // 64, lambda _: (32, 512, 32768))
    return topology.read(range(256), root)


def xeon_in_sub_numa_mode(root, allowed=range(96)):
    """An 8468: 48 cores with SMT and one cache, as four nodes."""
    cores = [(core, core + 48) for core in range(48)]
    _tree(root, cores, int, lambda _: 0, lambda c: c // 12, lambda _: (48, 2048, 107520))
    return topology.read(allowed, root)


def hybrid_laptop(root):
    """An i7-12700H: six cores with SMT, and eight smaller ones in fours."""
    cores = [(2 * core, 2 * core + 1) for core in range(6)] + [(cpu,) for cpu in range(12, 20)]

    def sizes(core):
        return (48, 1280, 24576) if core < 6 else (32, 2048, 24576)

    _tree(root, cores, lambda c: c if c < 6 else 6 + (c - 6) // 4, lambda _: 0, lambda _: 0, sizes)
    write(root, {"sys/devices/cpu_atom/cpus": "12-19"})
    return topology.read(range(20), root)


def graviton(root):
    """The third: 64 cores, with no SMT."""
    cores = [(cpu,) for cpu in range(64)]
    _tree(root, cores, int, lambda _: 0, lambda _: 0, lambda _: (64, 1024, 32768))
    return topology.read(range(64), root)


def pod(root, allowed=range(96)):
    """A quota of 2 of that Xeon's 96 cpus, in cgroups v2, set on the parent of the container's."""
    files = {
        "proc/self/cgroup": "0::/kubepods/pod1/app",
        "proc/self/mountinfo": "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw",
        "sys/fs/cgroup/kubepods/pod1/cpu.max": "200000 100000",
        "sys/fs/cgroup/kubepods/pod1/cpu.stat": "usage_usec 5000000\nnr_throttled 3",
        "sys/fs/cgroup/kubepods/pod1/app/cpu.max": "max 100000",
    }
    write(root, files)
    return xeon_in_sub_numa_mode(root, allowed)
