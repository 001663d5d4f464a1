"""What every process of a party has in common."""

import os
import resource

from iris_mpc.server import logs
from iris_mpc.server.settings import Settings

ABANDON_S = 2  # for the work to notice; past that the process ends as in a crash, which loses nothing either


def prepare_process(settings: Settings, **log_fields: object) -> None:
    os.umask(0o077)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold shares and keys
    logs.configure(settings.log_level, **log_fields)
