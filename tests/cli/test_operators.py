"""Quantized multiplies, mv and convolutions as users spell them, and through a real daemon."""

import json

import msgspec
import pytest
from support.shape_files import complaint_of, listing_of, problems_of

from tuned import BadInput, Problem
from tuned.buckets import named

INT4 = Problem.linear(4, 256, 512, "bf16", weights="int4", group_size=32)
CONV = Problem.conv2d(
    28, 48, 16, "half", width=20, kernel_size=(3, 1), stride=2, padding=(1, 0), bias=True
)
FLAGS = {
    Problem.linear(16, 96, 200, "int8"): "--dtype int8",
    Problem.mm(3, 96, 200, "uint8"): "--op mm --dtype u8",
    Problem.linear(4, 96, 256, weights="int8"): "--weights int8",
    INT4: "--dtype bf16 --weights INT4 --group-size 32",
    Problem.mv(300, 200, "half", bias=True): "--op mv --dtype half --bias",
    CONV: "--op conv2d --dtype half --width 20 --kernel-size 3x1 --stride 2 --padding 1,0 --bias",
    Problem.conv2d(
        8, 40, 24, "half", channels_last=True
    ): "--op conv2d --dtype half --channels-last both",
    Problem.conv1d(
        90, 32, 8, "half", kernel_size=3, dilation=2
    ): "--op conv1d --dtype half --kernel-size 3 --dilation 2",
    Problem.conv2d(
        20, 32, 32, "float16", kernel_size=3, groups=32, gradient="weight", bias=True
    ): "--op conv2d --dtype half --kernel-size 3 --groups 32 --gradient weight --bias",
    Problem.conv_transpose3d(
        6, 8, 12, "float16", depth=3, stride=(1, 2, 2), output_padding=(0, 1, 1), backward=True
    ): "--op conv_transpose3d --dtype half --depth 3 --stride 1x2x2 --output-padding 0x1x1 "
    "--backward",
}


@pytest.mark.parametrize("problem", FLAGS, ids=str)
def test_a_problem_is_read_as_it_is_printed(problem):
    assert problems_of(str(problem)) == [problem]
    assert problems_of(msgspec.json.encode(problem).decode()) == [problem]


def test_no_two_kinds_share_a_result():
    alike = [Problem.mv(32, 128), Problem.mm(32, 1, 128), Problem.linear(32, 32, 128)]
    alike += [Problem.linear(32, 32, 128, dtype) for dtype in ("int8", "uint8")]
    alike += [Problem.linear(32, 32, 128, weights=weights) for weights in ("int8", "int4")]
    alike += [Problem.linear(32, 32, 128, weights="int4", group_size=64)]
    alike += [Problem.conv1d(32, 32, 128), Problem.conv2d(32, 32, 128, width=1)]
    assert len({each.identity for each in alike}) == len(alike)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("Linear 4 x 256 x 512 weights INT4 group-size 32 bf16\r\n", INT4),
        ("M;N;K;Type;Weights;Group size\n4;256;512;BF16;Int4;32", INT4),
        ("conv2d 28x48x16 kernel_size 3x1 half stride 2 padding 1x0 width 20 bias", CONV),
        (
            "op,m,n,k,dtype,width,Kernel,stride,pad,bias\n"
            'Conv2d,28,48,16,f16,20,"(3, 1)",2.0,1 x 0,yes',
            CONV,
        ),
        (json.dumps({**msgspec.to_builtins(CONV), "stride": 2, "dilation": 1}), CONV),
        ("m,n,k,dtype,b_dtype,out_dtype\n4,8,16,s8,s8,int32", Problem.linear(4, 8, 16, "int8")),
    ],
)
def test_spellings(text, problem):
    assert problems_of(text) == [problem]


def test_beside_a_plain_multiply_such_columns_are_only_notes():
    text = "m,n,k,kernel,width,stride,weights,group_size\n4,8,16,sgemm_nt,768,big,model.pt,3"
    assert problems_of(text) == [Problem.linear(4, 8, 16)]


def test_ranges():
    listing = listing_of("1..4x32x128 float32 weights int4\nconv1d 5..16x8x4 float32 kernel_size 3")
    assert [*map(named, listing.problems, listing.buckets)] == [
        *(f"linear {m}x32x128 float32 weights int4 group_size 128" for m in ("1", "2", "3..4")),
        *(f"conv1d {m}x8x4 float32 kernel_size 3" for m in ("5..8", "9..16")),
    ]
    text = "4x4x4\n1x32..64x128 float32 weights int4"
    assert "n cannot be a range" in complaint_of(text, problems=1)


@pytest.mark.parametrize(
    ("op", "options", "message"),
    [
        ("linear", {"dtype": "int8", "bias": True}, "integers takes no bias"),
        ("linear", {"dtype": "int8", "batch": 2}, "has no batch"),
        ("linear", {"dtype": "int8", "out_dtype": "float32"}, "only be int32"),
        ("linear", {"dtype": "int32"}, "only ever an output"),
        ("linear", {"b_dtype": "int8"}, "give weights instead"),
        ("linear", {"weights": "int2"}, "use int8 or int4"),
        ("linear", {"weights": "int8", "dtype": "int8"}, "the dtype is the input's"),
        ("linear", {"weights": "int8", "group_size": 32}, "takes no group_size"),
        ("linear", {"weights": "int4", "group_size": 48}, "32, 64, 128 or 256"),
        ("linear", {"weights": "int4"}, "k of the group_size, 128"),
        ("linear", {"group_size": 32}, "takes no group_size"),
        ("linear", {"stride": 2}, "stride is for conv1d, conv2d and"),
        ("mm", {"weights": "int8"}, "weights is for linear"),
        ("mv", {}, "Mx1xK"),
        ("conv1d", {"width": 4}, "has no width"),
        ("conv1d", {"stride": (1, 2)}, "a whole number from 1 to 8192"),
        ("conv2d", {"kernel_size": 8193}, "from 1 to 8192"),
        ("conv2d", {"kernel_size": 600, "padding": 300}, "spans 360,000 pixels"),
        ("conv2d", {"stride": 100}, "strides multiply to 10,000"),
        ("conv2d", {"depth": 4}, "has no depth"),
        ("conv3d", {"stride": (1, 2)}, "one or three whole numbers"),
        ("conv3d", {"dtype": "float64"}, "not in float64"),
        ("conv2d", {"groups": 0}, "groups is 0"),
        ("conv2d", {"gradient": "output"}, "use input, weight or bias"),
        ("conv_transpose1d", {"stride": 2, "output_padding": 2}, "less than the stride"),
        ("conv2d", {"kernel_size": 9, "dilation": 4}, "needs at least 33"),
        ("conv2d", {"padding": "same"}, "whole numbers"),
        ("conv2d", {"width": 0}, "width is 0"),
        ("conv2d", {"dtype": "int8"}, "not in int8"),
        ("conv2d", {"channels_last": "yes"}, "true, false, input or weight"),
        ("conv2d", {"heads": 2}, "heads is for attention"),
    ],
)
def test_bad_problems(op, options, message):
    with pytest.raises(BadInput, match=message):
        Problem(op, 32, 32, 32, **options)


@pytest.mark.slow
@pytest.mark.by_fork
def test_tuning_explaining_and_sharing(site, other_site):
    winners = {}
    for problem, flags in FLAGS.items():
        words = f"{problem.m}x{problem.n}x{problem.k}", *flags.split()
        (result,) = site.json("tune", *words)
        assert msgspec.convert(result["problem"], Problem) == problem
        verdicts = {each["verdict"] for each in result["candidates"][1:]}
        assert result["state"] == "done" and "ok" in verdicts and verdicts <= {"ok", "skipped"}
        winners[problem] = result["winner"]

    in_float32 = FLAGS[CONV].replace("half", "float32").split()
    advice = site.run("explain", "28x48x16", *in_float32).stdout
    assert "--dtype float16 --bias --width 20 --kernel-size 3x1 --stride 2 --padding 1x0" in advice
    file = site.folder / "results.json"
    site.run("export", file)
    other_site.run("import", file)
    assert {problem: other_site.client().lookup(problem).winner for problem in FLAGS} == winners
