"""Hand-written attention runs on the fused kernels, and keeps its values."""

import pytest

from attention import spellings

pytestmark = pytest.mark.filterwarnings("ignore:jit has traced")


@pytest.mark.table
@pytest.mark.parametrize("seed", range(40))
def test_random_spellings_on_the_kernels(cuda_device, seed):
    spellings.check(seed)
