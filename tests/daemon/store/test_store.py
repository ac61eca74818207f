"""The store's file and rows, when they are damaged, deleted, replaced or cannot be written."""

import asyncio
import contextlib
import re
import resource
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import psutil
import pytest
from support.site import SUPPORT, until

from tuned import BadInput, Problem, StoreError
from tuned.daemon.store.records import Store
from tuned.formats import bundles
from tuned.protocol import Ban, Bundle, Miss, Sync, Synced
from tuned.results import Mode, digest

pytestmark = pytest.mark.by_fork

RELEASE = SUPPORT.parent / "fixtures/release-1"
BUNDLE = bundles.read(RELEASE / "export.json")[0]
HERE, RESULT = BUNDLE.environment, BUNDLE.results[0]


def result(m, **changes):
    fields = {"problem": Problem.mm(m, 2, 2), "key": f"key{m}", "bucket": None, "covers": None}
    return msgspec.structs.replace(RESULT, **fields | changes)


def add(site, m, **changes):
    bundle = Bundle(environment=HERE, results=[result(m, **changes)])
    return site.client().add_results(bundle, foreign=True)


def listed(site):
    return [each.problem.m for each in site.client().results()]


def fate_of_a_miss(site):
    miss = Miss(problem=Problem.mm(9, 9, 9), mode=Mode(), bucket=None, calls=1, seconds=1)
    request = msgspec.json.encode(Sync(environment=HERE, misses=[miss]))
    return msgspec.json.decode(site.http("POST", "/v1/sync", request)[1], type=Synced).misses[0]


def released_store(site, *statements):
    site.state.mkdir(mode=0o700)
    shutil.copy(RELEASE / "store.sqlite", site.state)
    with contextlib.closing(sqlite3.connect(site.state / "store.sqlite")) as db, db:
        for statement in statements:
            db.execute(statement)


@pytest.fixture
def store(tmp_path):
    made = Store(tmp_path)
    asyncio.run(made.add_imported(HERE, [result(1), result(2, winner="other")]))
    yield made
    made.database.close()


@pytest.mark.parametrize("how", ["forget", "ban"])
def test_programs_hear_of_a_removal_whose_caller_was_cancelled(store, how):
    async def cancel_a_removal():
        gate = threading.Event()
        slow = asyncio.create_task(store.database.write(lambda db: gate.wait()))
        ban = Ban(digest(HERE), RESULT.winner, None, "wrong", 0)
        removal = asyncio.create_task(store.forget("key1") if how == "forget" else store.ban([ban]))
        await asyncio.sleep(0)
        removal.cancel()
        await asyncio.wait([removal])
        gate.set()
        await slow
        await store.probe()

    _, cursor, _, _ = store.rules(HERE, "")
    asyncio.run(cancel_a_removal())
    rules, _, reset, _ = store.rules(HERE, cursor)
    assert (reset, [rule.key for rule in rules]) == (True, ["key2"])


def test_no_statement_needs_a_newer_sqlite_than_3_26():
    newer = r"RETURNING|\bSTRICT\b|NULLS (FIRST|LAST)|\bIIF\(|DROP COLUMN|sqlite_schema|VACUUM INTO"
    sources = [*(SUPPORT.parent.parent / "tuned/daemon").rglob("*.py")]
    assert sources and [each.name for each in sources if re.search(newer, each.read_text())] == []


@pytest.mark.parametrize("body", ["x'7b'", "7", "CAST(x'ff' AS TEXT)"])
def test_a_bad_row_costs_only_itself(site, body):
    released_store(
        site,
        f"UPDATE results SET body = {body} WHERE seq = (SELECT min(seq) FROM results)",
        f"INSERT INTO jobs VALUES ('job', {body})",
        f"INSERT INTO faults VALUES (NULL, {body})",
        f"INSERT INTO quarantine VALUES ('here', 'candidate', '*', {body})",
        f"INSERT INTO environments VALUES ('where', {body})",
    )
    site.serve()
    client = site.client()
    assert len(listed(site)) == sum(len(bundle.results) for bundle in client.export()) == 3
    assert client.jobs() == client.quarantine() == client.faults() == []
    until(lambda: "bad_row" in site.kinds())


def test_a_bad_row_lifts_no_quarantine_and_hides_no_rule(store):
    asyncio.run(store.ban([Ban(digest(HERE), "other", None, "wrong", 0)]))
    for spoil in ("UPDATE quarantine SET body = x'7b'", "UPDATE results SET rule = x'7b'"):
        asyncio.run(store.database.write(lambda db, spoil=spoil: db.execute(spoil)))
    assert list(store.banned(HERE, RESULT.problem)) == ["other"]
    assert [rule.key for rule in store.rules(HERE, "")[0]] == ["key1"]


@pytest.mark.parametrize("how", ["folder deleted", "file deleted", "moved over", "copied over"])
def test_what_is_acknowledged_is_in_the_store_that_is_there_now(site, how):
    daemon, file, backup = site.serve(), site.state / "store.sqlite", site.folder / "backup"
    add(site, 1)
    shutil.copy(file, backup)
    add(site, 2)
    {
        "folder deleted": lambda: shutil.rmtree(site.state.rename(site.folder / "trash")),
        "file deleted": file.unlink,
        "moved over": lambda: backup.replace(file),
        "copied over": lambda: shutil.copy(backup, file),
    }[how]()
    assert add(site, 3) == 1
    until(lambda: "store_replaced" in site.kinds())
    daemon.kill()
    daemon.wait()
    site.serve()
    assert listed(site) == ([3] if "deleted" in how else [1, 3])


def test_programs_drop_the_rules_of_a_store_that_has_gone(store):
    _, cursor, _, _ = store.rules(HERE, "")
    store.database.path.unlink()
    rules, _, reset, _ = store.rules(HERE, cursor)
    assert (rules, reset) == ([], True)


def test_a_damaged_replacement_is_left_alone_until_it_is_mended(store, tmp_path):
    file = store.database.path
    good = file.read_bytes()
    file.write_bytes(b"not a database" * 100)
    for _ in range(2):
        with pytest.raises(StoreError, match="damaged"):
            asyncio.run(store.add_imported(HERE, [result(3)]))
    assert file.read_bytes() == b"not a database" * 100
    file.write_bytes(good)
    assert asyncio.run(store.add_imported(HERE, [result(3)])) == 1
    assert len(store.results(0).results) == 3


def test_no_program_waits_on_a_store_that_cannot_be_read(site):
    site.serve()
    (site.state / "store.sqlite").write_bytes(b"not a database" * 100)
    assert fate_of_a_miss(site) == "failed"
    until(lambda: "store" in site.kinds())


@pytest.mark.parametrize("stored", [4, 0])
def test_the_daemon_starts_on_a_full_disk_and_serves_what_is_stored(site, stored):
    if stored:
        released_store(site)
    no_room = (0, resource.RLIM_INFINITY)
    daemon = site.serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, no_room))
    assert len(listed(site)) == stored
    until(lambda: "store" in site.kinds())
    with pytest.raises(StoreError, match="disk space"):
        add(site, 1)
    assert fate_of_a_miss(site) == "failed"
    psutil.Process(daemon.pid).rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    until(lambda: "store" not in site.kinds())
    assert (add(site, 1), len(listed(site))) == (1, stored + 1)


@pytest.mark.parametrize(
    "figure",
    [{"best_us": -1}, {"default_us": 0}, {"speedup": -5}, {"best_us": 1e-320}, {"created": 1e300}],
)
def test_impossible_figures_are_not_imported(served, figure):
    with pytest.raises(BadInput, match=f"impossible .{next(iter(figure))}"):
        add(served, 1, **figure)
    assert listed(served) == []


def test_dropping_one_writes_outcome_does_not_disturb_the_next(store):
    """Freeing a cursor resets its statement, which the next write takes from sqlite3's cache."""

    def write(rows):
        query = "REPLACE INTO jobs VALUES (?, '')"
        return asyncio.run(store.database.write(lambda db: db.executemany(query, rows)))

    class DropsIt:
        def __conform__(self, protocol):
            outcomes.clear()
            return "second"

    outcomes = [write([("first",)])]
    write([(DropsIt(),), ("third",)])
    assert store.database.read("SELECT id FROM jobs") == [("first",), ("second",), ("third",)]


def test_a_job_is_not_listed_until_it_would_outlast_a_kill(site):
    site.serve()
    with (
        ThreadPoolExecutor() as pool,
        contextlib.closing(sqlite3.connect(site.state / "store.sqlite")) as db,
    ):
        db.execute("BEGIN IMMEDIATE")
        submitted = pool.submit(site.client().submit, [Problem.mm(3, 5, 7)])
        until(lambda: (queue := site.health().queue).queued + queue.running)
        assert site.client().jobs() == []
        db.rollback()
        (job,) = submitted.result()
    assert [each.id for each in site.client().jobs()] == [job.id]
