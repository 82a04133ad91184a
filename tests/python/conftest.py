"""A test that takes `device` runs on the CPU back end, and on a GPU where there is one."""

import pytest
import torch

pytest.register_assert_rewrite("support")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return request.param


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    torch.compiler.reset()
    torch.set_num_threads(1)
