from .describe import describe_store as describe_store
from .describe import partition_quality as partition_quality
from .reader import Store as Store
from .reader import open_store as open_store
