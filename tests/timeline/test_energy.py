import pytest

from wattlab.timeline.energy import Energy, add, unavailable


def test_a_sum_takes_the_weakest_method_and_names_what_it_lacks():
    total = add(
        {
            "cpu": Energy(10, "estimated", "job", 1.0, "no sensor", 4, 20),
            "dram": unavailable("no counter"),
            "gpu": Energy(100, "counter", "device", 0.5, missing=("GPU-1",)),
        }
    )
    assert total == Energy(
        110, "estimated", "device", 0.75, "no sensor", 104, 120, ("dram", "GPU-1")
    )


def test_a_sum_of_nothing_is_missing_and_not_zero():
    assert add({"cpu": unavailable("a"), "gpu": unavailable("b")}) == unavailable("a; b")


@pytest.mark.parametrize(
    ("one", "other"), [("counter", "integrated"), ("integrated", "apportioned")]
)
def test_methods_are_ordered(one, other):
    assert add({"a": Energy(1, other), "b": Energy(1, one)}).method == other
