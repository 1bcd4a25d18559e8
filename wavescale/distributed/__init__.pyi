from .config import ClusterConfig as ClusterConfig
from .dataset import ray_dataset as ray_dataset
from .executors import open_executor as open_executor
from .executors import open_ray as open_ray
from .submission import JobServer as JobServer
