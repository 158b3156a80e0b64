import subprocess
import sys
from collections import UserDict

import numpy as np
import pytest

from wattlab import WattlabError
from wattlab.integrations.batches import Counting


@pytest.mark.parametrize(
    ("batch", "counts"),
    [
        ([np.ones((5, 3, 8, 8)), np.ones(5)], {"samples": 5}),
        ([[np.ones((5, 3, 8, 8))] * 2, np.ones(5)], {"samples": 5}),
        (((np.ones((3, 8, 9)), np.ones((3, 7, 7))), ({}, {})), {"samples": 2}),
        (UserDict(input_ids=np.ones((2, 7))), {"samples": 2, "tokens": 14}),
        ({"text": ["a", "b", "c"]}, {"samples": 3}),
        ([{"x": np.ones(9)}, {"x": np.ones(9)}], {}),
        (object(), {}),
    ],
)
def test_counts(batch, counts):
    assert Counting()(batch) == counts
    assert (Counting().problem(counts) is None) == bool(counts)


def test_flops_need_their_unit():
    counting = Counting(flops_per_token=6)
    assert "how many tokens" in counting.problem(counting(np.ones((2, 3))))
    with pytest.raises(WattlabError, match="one number"):
        Counting(flops_per_sample=1, flops_per_token=1)


def test_flops_that_the_user_counts_are_not_counted_again():
    counting = Counting(lambda batch: {"flops_fp8": 9}, flops_per_sample=6)
    assert counting(np.ones(2)) == {"samples": 2, "flops_fp8": 9}


def test_wattlab_imports_no_trainer():
    code = (
        "import sys, wattlab, wattlab.cli.app, wattlab.integrations.training; wattlab.scaling; "
        "print({'torch', 'lightning', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
