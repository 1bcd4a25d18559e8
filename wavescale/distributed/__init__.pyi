from .config import ClusterConfig as ClusterConfig
from .executors import open_executor as open_executor
