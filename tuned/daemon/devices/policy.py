"""How each kind of device is treated: one record, made from the settings. It does no I/O."""

from typing import NamedTuple

from tuned.config import Config
from tuned.orders import Method
from tuned.problem import Problem


class Cost(NamedTuple):
    """A guess at how long something takes, from a problem's size."""

    fixed_s: float
    flops_per_s: float
    bytes_per_s: float

    def seconds(self, problem: Problem) -> float:
        return self.fixed_s + problem.flops / self.flops_per_s + problem.nbytes / self.bytes_per_s


class DevicePolicy(NamedTuple):
    """The defaults are the CPU's."""

    reserve_bytes: int
    puts_on_trial: bool
    patience_s: float | None
    """How long a miss waits for an idle device. None is for ever."""
    beside_a_program: Method = "provisional"
    """What is done for it then."""
    memory_share: float | None = None
    """Of the free memory, the most that it may take. None is for memory that programs seldom fill.
    Otherwise a full device is no fault, and a worker that only waits is in the way."""
    charges_worker_start: bool = True
    """Whether the rest after that job counts the time that its worker took to start."""
    verifying: Cost | None = Cost(0.005, 3e10, 3e8)
    """None if that is not done at once for a running program."""
    timeout: Cost = Cost(0, 5e8, 5e7)
    """What a problem's size adds to a deadline."""
    echo_s: float = 0
    """For how long readings go on showing our own last job."""
    library_bytes: int = 0
    """What a worker may grow by as it reads kernels in, if its operands are not in its memory."""
    tunes_buckets: bool = True
    blames_one_kernel: bool = True
    """If not, a faulty candidate means searching again, and is barred from that problem alone."""


def for_cpu(config: Config) -> DevicePolicy:
    patience_s = config.background.patience_s if config.background.busy_share > 0 else None
    return DevicePolicy(config.memory.reserve_mb * 2**20, config.tuning.trials, patience_s)


def for_nvidia(config: Config) -> DevicePolicy:
    cpu, trials = for_cpu(config), config.tuning.trials and config.gpu.trials
    return cpu._replace(
        reserve_bytes=config.gpu.reserve_mb * 2**20,
        puts_on_trial=trials,
        # Time for a program's first steps, in which it takes most of its memory.
        patience_s=cpu.patience_s and min(cpu.patience_s, 3) if trials else None,
        beside_a_program="verify",
        memory_share=0.5,
        charges_worker_start=False,  # that takes a core, and next to nothing of a GPU
        verifying=None,
        timeout=Cost(0, 1e11, 1e9),
        echo_s=4,
        library_bytes=4 * 2**30,
    )


def for_amd(config: Config) -> DevicePolicy:
    """TunableOp does the search, hands over one candidate, and matches shapes exactly."""
    return for_nvidia(config)._replace(
        puts_on_trial=False,
        patience_s=None,
        timeout=Cost(config.gpu.search_timeout_s, 5e9, 5e7),
        tunes_buckets=False,
        blames_one_kernel=False,
    )
