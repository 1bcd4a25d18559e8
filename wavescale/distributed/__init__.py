"""All of Ray: the cluster, tasks, training workers and job submission."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
