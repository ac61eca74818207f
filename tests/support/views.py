"""Random problems over random views."""

from hypothesis import strategies as st

from tuned import Problem

DTYPES = ("float32", "bfloat16", "float16", "float64")


@st.composite
def strides(draw, shape, broadcast):
    """Any order of the dimensions, with padding, slicing and, if allowed, broadcasting."""
    result, reach = [0, 0, 0], draw(st.sampled_from([1, 1, 1, 2]))
    for axis in draw(st.permutations([2, 1, 0])):
        if broadcast and draw(st.integers(0, 7)) == 7:
            continue
        result[axis] = reach
        reach = reach * max(shape[axis], 1) + draw(st.sampled_from([0, 0, 1, 5]))
    return tuple(result)


@st.composite
def problems(draw, least=0, most=70):
    m, n, k = (draw(st.integers(least, most)) for _ in range(3))
    batch = draw(st.sampled_from([1, 1, 2, 5, max(least, 0)]))
    op = draw(st.sampled_from(["linear", "mm"]))
    return Problem(
        op,
        *(m, n, k, draw(st.sampled_from(DTYPES)), batch, draw(st.booleans())),
        a_strides=draw(strides((batch, m, k), True)),
        b_strides=draw(strides((batch, n, k) if op == "linear" else (batch, k, n), True)),
        out_strides=draw(strides((batch, m, n), False)),
    )
