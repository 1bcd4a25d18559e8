from .errors import UserError as UserError
from .jobs.api import inspect as inspect
from .jobs.api import precompute as precompute
from .jobs.api import predict as predict
from .jobs.api import report as report
from .jobs.api import train as train
from .partitioning import open_store as open_store
from .training import open_run as open_run
