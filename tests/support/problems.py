"""Random problems of every operator."""

from tuned import Problem


def llama(tokens, **more):
    return Problem.attention(tokens, tokens, 128, heads=32, kv_heads=8, causal=True, **more)


def round_up(size, unit):
    return -(-size // unit) * unit


def problems(rng):
    def size(most):
        return round(most ** rng.random())

    m, n, k, batch = size(8192), size(8192), size(8192), size(16)
    attention = {"heads": 8, "kv_heads": 2, "batch": batch, "backward": rng.random() < 0.5}
    int4 = {"dtype": "bfloat16", "weights": "int4", "group_size": 32}
    conv = {"kernel_size": 3, "padding": 1, "batch": batch}
    window = {name: (size(5), size(5)) for name in ("kernel_size", "stride", "dilation")}
    views = {"a_strides": (1, m + 3), "b_strides": (n + 5, 1)}
    return [
        Problem.mm(m, n, k, batch=batch),
        Problem.linear(m, n, k, "float16"),
        Problem.mm(m, n, k, "int8"),
        Problem(op="linear", m=m, n=n, k=k, dtype="bfloat16", weights="int8"),
        Problem(op="linear", m=m, n=round_up(n, 16), k=round_up(k, 32), **int4),
        Problem(op="mv", m=m, n=1, k=k),
        Problem.attention(m, n, size(256), **attention),
        Problem.attention(m, n, size(256), causal=True, **attention),
        llama(size(8192)),
        Problem(op="conv1d", m=m, n=size(512), k=size(512), **conv),
        Problem(op="conv2d", m=size(256), n=size(512), k=size(512), width=size(256), **conv),
        Problem.conv2d(20 + m, 8, 8, width=20 + n, channels_last="weight", **window),
        Problem.conv2d(size(256), 24, 24, groups=rng.choice([3, 24]), backward=True, **conv),
        Problem.conv3d(size(32), size(64), size(64), depth=size(32), gradient="weight", **conv),
        Problem.conv_transpose1d(m, size(64), size(64), stride=3, output_padding=2, **conv),
        Problem.mm(m, n, k, **views),
    ]
