"""Real worker processes, which find the stand-in card because they inherit `sys.path`."""

from distributed import LocalCluster


class LocalCUDACluster(LocalCluster):
    pass
