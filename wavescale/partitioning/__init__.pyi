from .added_channels import add_channels as add_channels
from .build import build_store as build_store
from .build import store_key as store_key
from .config import PartitionConfig as PartitionConfig
from .config import StoreConfig as StoreConfig
from .missing_rows import cover_nodes as cover_nodes
from .plan import Plan as Plan
from .plan import plan_store as plan_store
