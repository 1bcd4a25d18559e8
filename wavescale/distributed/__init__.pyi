from .config import ClusterConfig as ClusterConfig
