from .config import ClusterConfig as ClusterConfig
from .dataset import ray_dataset as ray_dataset
from .executors import open_executor as open_executor
from .failures import explaining_memory_errors as explaining_memory_errors
from .submission import JobServer as JobServer
