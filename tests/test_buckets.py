"""The buckets that a program reports, and the buckets of a range."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.shape_files import complaint_of, listing_of

from tuned import Problem
from tuned.buckets import Range, bucket_of, holds, named
from tuned.formats import Defaults, read_sources
from tuned.results import subject_of

AGREEMENT = """
import torch, tuned
from tuned.buckets import bucket_of
from tuned.hook.rules.table import miss_of, tallies

assert tuned.enable(start_daemon=False)

def check(wide):
    misses = [miss_of(tally) for tally in tallies() if tally.id not in checked]
    for miss in misses:
        assert miss.bucket == bucket_of(miss.problem, wide=wide), miss
    checked.update(tally.id for tally in tallies())
    return len(misses)

checked = set()
torch.ones(3, 9, 17).mT @ torch.ones(3, 9, 24)
for width in (5, 8, 9):  # the first two share a bucket
    torch.conv2d(torch.ones(3, 2, 12, width), torch.ones(7, 2, 3, 3))
for n in range(130, 136):
    torch.ones(6, 70) @ torch.ones(70, n)
assert check(wide=False) == 1 + 2 + 6

for n in range(136, 140):  # now there are too many that are alike
    torch.ones(6, 70) @ torch.ones(70, n)
wide = [t for t in tallies() if t.id not in checked and t.low[2] != t.high[2]]
checked.update(tally.id for tally in tallies() if tally.id != wide[0].id)
assert check(wide=True) == 1
"""


@pytest.mark.slow
def test_the_hook_puts_calls_in_the_same_buckets(site):
    site.python(AGREEMENT)


@given(
    st.lists(st.integers(1, 5000), min_size=3, max_size=3), st.booleans(), st.sampled_from([1, 6])
)
def test_each_size_of_a_range_is_in_the_one_bucket_that_a_program_looks_in(rows, on_gpu, batch):
    (low, m, high), batch = sorted(rows), 1 if on_gpu else batch
    first, call = (Problem.linear(each, 48, 24, batch=batch) for each in (low, m))
    parts = Range(first, first.sizes._replace(m=high)).buckets(on_gpu)
    subjects = [subject_of(*part) for part in parts]
    assert subjects.count(subject_of(call, bucket_of(call, on_gpu))) == 1
    assert len(parts) == (high - 1).bit_length() - (low - 1).bit_length() + 1
    assert all(low <= problem.m <= high for problem, _ in parts)


def test_a_range_of_another_size_takes_wide_buckets():
    listing = read_sources(["3x100..200x24"], Defaults())
    assert [*map(named, listing.problems, listing.buckets)] == [
        "linear 3..4x65..128x17..32 float32",
        "linear 3..4x129..256x17..32 float32",
    ]
    assert all(holds(b, p.sizes) for p, b in zip(listing.problems, listing.buckets, strict=True))


def test_ranges_in_a_file_collapse_and_can_be_read_as_they_are_printed():
    listing = listing_of("1..8x8x8\n5..16x8x8\n4x8x8\nmm 3..4x4x2 bf16 batch 6 bias")
    printed = [*map(named, listing.problems, listing.buckets)]
    assert printed[3:] == [
        "linear 5..8x8x8 float32",
        "linear 9..16x8x8 float32",
        "linear 4x8x8 float32",
        "mm 3..4x3..4x2 bfloat16 batch 5..8 bias",
    ]
    assert listing_of("\n".join(printed[2:])).buckets == listing.buckets[2:]
    assert "backwards" in complaint_of("1..4x8x8\n9..5x8x8", problems=3)
