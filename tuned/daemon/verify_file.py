"""`python -m tuned.daemon.verify_file FILE DEVICE` prints, as JSON, the rules in an exported file
that pass verification there. It runs the service for just that long, with no socket."""

import asyncio
import sys
import tempfile
from pathlib import Path

import msgspec

from tuned import config
from tuned.daemon import fresh_start, logs
from tuned.daemon.api import jobs, sharing
from tuned.daemon.service import Service
from tuned.daemon.store.task import Task
from tuned.errors import TunedError
from tuned.formats import bundles
from tuned.protocol import Import, Rule
from tuned.results import Mode


async def _verify(path: Path, device: str, state: Path) -> list[Rule]:
    service, rules = Service(config.load(), state), []
    async with service.running():
        here = await (await service.find(device)).environment()
        for bundle in bundles.read(path):
            # A winner is verified afresh, so the libraries that it once beat do not matter.
            if msgspec.structs.replace(bundle.environment, libraries=here.libraries) != here:
                continue
            await sharing.add_results(service, Import(environment=here, results=bundle.results))
            tasks = [Task(r.problem, device, r.mode or Mode(), r.bucket) for r in bundle.results]
            async for events in jobs.follow(service, tasks, jobs.Caller(0, admin=True)):
                rules += [
                    Rule.of(event.result)
                    for event in events
                    # One that failed has been tuned anew, which a pinned run must not depend on.
                    if event.result
                    and event.index is not None
                    and event.result.cached
                    and event.result.winner == bundle.results[event.index].winner
                ]
    return sorted(rules, key=lambda rule: rule.key)


if __name__ == "__main__":
    fresh_start.reset_signals()
    logs.configure("error")
    try:
        with tempfile.TemporaryDirectory(prefix="gemm-tuned-") as folder:
            verified = asyncio.run(_verify(Path(sys.argv[1]), sys.argv[2], Path(folder)))
    except TunedError as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(msgspec.json.encode(verified))
