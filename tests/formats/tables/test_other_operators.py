"""Nothing that makes a row another operator, or another kind of one, is dropped in silence."""

import pytest
from support.shape_files import complaint_of, listing_of, problems_of

from tuned import BadInput, Problem

SIZES = 28, 48, 128


def table(headings, cells):
    return f"M,N,K,{headings}\n28,48,128,{cells}"


@pytest.mark.parametrize(
    ("headings", "cells", "cause", "op"),
    [
        (
            "kernel_size,stride,padding",
            "3,2,1",
            "kernel_size is '3'",
            "a convolution such as conv2d",
        ),
        (
            "kernel_size,stride,padding",
            "1,1,0",
            "kernel_size is '1'",
            "a convolution such as conv2d",
        ),
        ("Kernel", "3x3", "Kernel is '3x3'", "a convolution such as conv2d"),
        ("Filter size (HxW)", "3x3x3", "Filter size (HxW)", "a convolution such as conv2d"),
        ("padding", "same", "padding is 'same'", "a convolution such as conv2d"),
        ("width,stride", "28,2", "width is '28'", "a convolution such as conv2d"),
        ("kernel_h,kernel_w", "3,1", "kernel_h", "a convolution such as conv2d"),
        ("op,dilation", ",2", "dilation", "a convolution such as conv2d"),
        ("type", "Conv", "type is 'Conv'", "a convolution such as conv2d"),
        ("operator", "aten::convolution", "aten::convolution", "a convolution such as conv2d"),
        ("num_heads", "12", "num_heads is '12'", "attention"),
        ("H,head_dim", "12,128", "H is '12'", "attention"),
        ("is_causal", "True", "is_causal", "attention"),
        ("mask", "keys", "mask", "attention"),
    ],
)
def test_a_row_that_shows_another_operator_needs_an_op(headings, cells, cause, op):
    complaint = complaint_of(table(headings, cells))
    assert "line 2" in complaint and cause in complaint and f"give {op} in an op" in complaint
    assert problems_of(table(headings, cells), op="linear") == [Problem.linear(*SIZES)]


def test_the_command_may_give_the_op(site):
    file = site.folder / "layers.csv"
    file.write_text(table("kernel_size,stride,padding", "3,2,1"))
    assert "has no op" in site.run("tune", "--dry-run", file, status=1).stderr
    read = site.run("tune", "--dry-run", "--op", "conv2d", file).stdout
    assert read == "conv2d 28x48x128 float32 width 28 kernel_size 3 stride 2 padding 1\n"


def test_rows_that_leave_those_columns_blank_are_multiplies():
    text = table("kernel_size,heads,causal,weights,bits", ",-,false,none,16")
    assert problems_of(text) == [Problem.linear(*SIZES)]


@pytest.mark.parametrize(
    ("headings", "cells", "problem"),
    [
        ("type,W,filter_size", "nn.Conv2d,20,3", Problem.conv2d(*SIZES, width=20, kernel_size=3)),
        ("op,layout", "conv2d,NHWC", Problem.conv2d(*SIZES, channels_last=True)),
        ("op,memory_format", "conv2d,channels_last", Problem.conv2d(*SIZES, channels_last=True)),
        ("op,type,height,in_channels,groups", "conv2d,conv,28,128,1", Problem.conv2d(*SIZES)),
        ("type,Groups,depth", "Conv3d,16,4", Problem.conv3d(*SIZES, groups=16, depth=4)),
        ("op,depthwise,groups,depth", "conv2d,yes,16,50", Problem.conv2d(*SIZES, groups=16)),
        ("op,backward", "conv2d,true", Problem.conv2d(*SIZES, backward=True)),
        ("op,direction", "conv2d,wgrad", Problem.conv2d(*SIZES, gradient="weight")),
        ("op,pass", "conv1d,bwd_data", Problem.conv1d(*SIZES, gradient="input")),
        ("op,pass", "attention,dgrad", Problem.attention(*SIZES, backward=True)),
        (
            "type,stride,output_padding",
            "nn.ConvTranspose3d,1x2x2,0x1x1",
            Problem.conv_transpose3d(*SIZES, stride=(1, 2, 2), output_padding=(0, 1, 1)),
        ),
        ("op,pass,dropout", "attention,bwd,0.0", Problem.attention(*SIZES, backward=True)),
        ("operator", "aten::scaled_dot_product_attention", Problem.attention(*SIZES)),
        ("weights", "torch.qint8", Problem.linear(*SIZES, weights="int8")),
        ("weights,bits", "INT4,4", Problem.linear(*SIZES, weights="int4")),
        ("dtype,quantization", "int8,w8a8", Problem.linear(*SIZES, "int8")),
        ("dtype,weights", "bf16,bf16", Problem.linear(*SIZES, "bf16")),
        ("fwd,bwd,kernel (us)", "0.4,0.9,0.3", Problem.linear(*SIZES)),
        ("pass,dropout,mode,H", "backward,0.1,train,768", Problem.linear(*SIZES)),
    ],
)
def test_other_spellings_are_read(headings, cells, problem):
    assert problems_of(table(headings, cells)) == [problem]


@pytest.mark.parametrize(
    ("headings", "cells", "words"),
    [
        ("op,groups", "conv2d,128", "groups is 128, which must divide n and k"),
        ("groups", "4", "may be a batch"),
        ("op,output_padding", "conv2d,1", "for a transposed convolution"),
        ("op,depthwise", "conv2d,yes", "give it its groups"),
        ("op,type", "conv2d,grouped conv", "give it its groups"),
        ("op,type", "conv2d,deconv", "such as conv_transpose2d"),
        ("op,type", "conv2d,ConvTranspose2d", "another column makes op"),
        ("op,R,S", "conv2d,3,3", "R is '3', which is for one axis"),
        ("op,stride_h,stride_w", "conv2d,2,1", "for one axis"),
        ("op,padding_mode", "conv2d,reflect", "reflect"),
        ("op,in_channels", "conv2d,3", "another column makes k 128"),
        ("op,causal", "conv1d,yes", "such a convolution is not tuned"),
        ("op,dropout_p", "attention,0.1", "dropout_p"),
        ("op,sliding_window", "attention,16", "sliding_window"),
        ("op,v_head_dim", "attention,64", "another column makes k 128"),
        ("group_size", "64", "which is for int4"),
        ("weights,group_size", "int8,64", "which is for int4"),
        ("weights", "nf4", "the row is unquantized float32"),
        ("weights", "fp8", "weights is float8"),
        ("w_bits", "4", "w_bits is '4'"),
        ("quantization", "int8", "quantization is 'int8'"),
        ("type", "Q4_K_M", "Q4_K_M"),
        ("dtype,q_type", "fp8,QuantType.per_1x128", "scaling of tensor or row"),
    ],
)
def test_what_would_be_tuned_as_something_else_is_reported(headings, cells, words):
    assert words in complaint_of(table(headings, cells))


def test_a_cell_that_says_none_outranks_the_commands_option():
    assert problems_of(table("weights", "none"), weights="int8") == [Problem.linear(*SIZES)]
    plain = Problem.attention(*SIZES)
    assert problems_of(table("mask", "none"), op="attention", mask="keys") == [plain]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"problem": {"m": 8, "n": 8, "k": 8, "kernel_size": 3}}', "give that op"),
        ('{"heads": 4, "problems": [{"op": "attention", "m": 8, "n": 8, "k": 8}]}', "beside"),
        ("8x8x8 float32 heads 4", "give that op"),
    ],
)
def test_the_other_grammars_drop_nothing_either(text, words):
    assert words in complaint_of(text)


@pytest.mark.parametrize(
    "text",
    [
        "GemmTunableOp_Half_TN,tn_128_1_128_ld_128_128_128",
        "hipblaslt-bench -m 128 -n 1 -k 128",
        "MKL_VERBOSE SGEMM(T,N,72,40,96,0x7ffe4b,0x558b66,96,0x558b67,96,0x7ffe4c,0x558b68,72) 1ms",
    ],
)
def test_options_for_another_operator_refuse_a_list_of_whole_multiplies(text):
    assert len(problems_of(text, op="mm")) == 1
    for name, value in ("weights", "int4"), ("op", "conv2d"):
        with pytest.raises(BadInput, match=f"--{name}.* cannot change them"):
            listing_of(text, **{name: value})
