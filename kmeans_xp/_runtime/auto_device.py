"""Whether a GPU would finish a job on a host table sooner than the CPU, for `device="auto"`."""

from kmeans_xp._runtime.config import current_config
from kmeans_xp._runtime.plan import pass_work, usable_device
from kmeans_xp._runtime.threads import default_thread_count

FIT_PASSES = 16
"""A default fit takes a CPU about as long as this many passes that label every row."""
# In release 0.2.0, a default fit of 4M x 16 with k = 64 took 1.6 s on 2 cores and 0.47 s on 16.
_SECONDS_PER_WORK, _THREAD_EXPONENT = 2.5e-11, 0.6
# An estimate for importing CuPy and Triton, starting CUDA and loading kernels. It is counted even
# where that has been done, so that the same call always runs on the same device.
_START_SECONDS = 3
_UPLOADED_CELLS_PER_SECOND = 3e9  # In float64, over PCIe 4.


def gpu_pays(n_rows: int, n_features: int, n_points: int, n_passes: int) -> bool:
    """Looks for a GPU only once it is known to be worth having."""
    n_threads = current_config().n_threads or default_thread_count()
    work = n_passes * pass_work(n_rows, n_features, n_points)
    on_cpu = work * _SECONDS_PER_WORK / n_threads**_THREAD_EXPONENT
    on_gpu = _START_SECONDS + n_rows * n_features / _UPLOADED_CELLS_PER_SECOND
    return bool(on_cpu > on_gpu and usable_device("cuda"))
