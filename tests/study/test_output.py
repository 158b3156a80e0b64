import random

import pytest

from wattlab.schema.parameter import Metric
from wattlab.study import output


@pytest.fixture
def read(tmp_path):
    def read(content, pattern=r"loss: (\S+)", logged=None):
        log = tmp_path / "output.log"
        log.write_bytes(content)
        return output.read_metrics(log, {"loss": Metric(pattern=pattern)}, logged or {})

    return read


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"loss: 3\nloss: 2 loss: 1\ndone", 1),
        (b"loss: 3\rloss: 2\r\n", 2),
        (b"\xff\xfe loss: \x1b[1;32m0.5\x1b[0m\n", 0.5),
        (b"final loss: 0.25.\n", 0.25),
        (b"loss: 0\n", 0),
    ],
)
def test_last_match(read, content, expected):
    assert read(content) == ({"loss": expected}, [])


@pytest.mark.parametrize("pattern", [r"loss: ([0-9.]+)", r"loss: (\d+\.\d+)", r"loss: (-?\d+)"])
@pytest.mark.parametrize("end", [b"\nloss: nan\n", b" loss: NaN", b"\nloss: -inf, lr: 0.1"])
def test_a_run_that_diverged_keeps_no_earlier_value(read, pattern, end):
    values, (problem,) = read(b"loss: 0.5" + end, pattern)
    assert (values, "is not a finite number" in problem) == ({"loss": None}, True)


@pytest.mark.parametrize(
    "content",
    [
        b"loss: nan\nloss: 0.5",
        b"loss: nan loss: 0.5",
        b"loss: 0.5 norm: inf",
        b"loss: 0.5\nloss: info",
    ],
)
def test_nan_elsewhere_changes_nothing(read, content):
    assert read(content, r"loss: ([0-9.]+)") == ({"loss": 0.5}, [])


def test_a_pattern_that_stops_before_the_exponent(read):
    assert read(b"loss: 3.2e-05\n", r"loss: ([0-9.]+)") == ({"loss": 3.2e-05}, [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"loss: 0.5\nloss: nan\n", "'nan'"), (b"loss: 1,234", "'1,234'"), (b"", "no line")],
)
def test_no_number_is_missing_and_never_an_earlier_value(read, content, cause):
    values, (problem,) = read(content)
    assert values == {"loss": None}
    assert cause in problem


def test_logged_values_win_and_undeclared_ones_are_kept(read):
    assert read(b"loss: 9", logged={"loss": 1.0, "f1": 0.5}) == ({"loss": 1.0, "f1": 0.5}, [])


def test_block_edges_never_split_a_value(read, monkeypatch):
    rng = random.Random(1)
    for _ in range(100):
        monkeypatch.setattr(output, "BLOCK_BYTES", rng.choice([7, 64, 5000]))
        before, after = (
            rng.choice([b"x\n", b"xx", b"x\r"]) * rng.randrange(6000 if i else 50) for i in (0, 1)
        )
        assert read(b"loss: 1 " + before + b" loss: 123456 " + after)[0] == {"loss": 123456}
