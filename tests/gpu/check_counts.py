"""A fit asks little of the host. Needs Triton but no GPU, and runs only when named."""

from benchmarks import gpu_counts


def test_a_fused_step():
    work = gpu_counts.step("fused")
    assert 5 < work.launches <= 14
    assert work.waits == 1


def test_a_portable_step():
    assert 1 <= gpu_counts.step("portable").waits <= 3


def test_a_default_fit():
    work = gpu_counts.default_fit()
    assert 100 < work.launches <= 3000
    assert 0 < work.largest_host_array <= 1_000_000
    assert work.kernels <= gpu_counts.KERNELS_BEFORE // 3
