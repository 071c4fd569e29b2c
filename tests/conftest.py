"""Settings for the whole suite. Fixtures are grouped by topic in tests/fixtures."""

import gc
import os
import signal

from hypothesis import settings
from modes import LONG

from tsindex.kernel_cache import PACKAGE_FOLDER

pytest_plugins = [
    "fixtures.environment",
    "fixtures.servers",
    "fixtures.databases",
    "fixtures.extension",
    "fixtures.plpython",
    "fixtures.relay",
    "fixtures.timescale",
    "fixtures.webhooks",
]

# Each run has a new TSINDEX_CACHE, so kernels are kept with the package, as `tsindex compile` keeps them.
os.environ["TSINDEX_KERNELS"] = str(PACKAGE_FOLDER)

# A background job inherits an ignored SIGINT, and would pass that on to the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.register_profile("long", settings.get_profile("quick"), max_examples=2000)
settings.load_profile("long" if LONG else "quick")


def pytest_collection_finish():
    # Otherwise each full collection of garbage walks through all the libraries that the tests have imported.
    gc.freeze()


def pytest_collection_modifyitems(items):
    for item in items:
        if {"server", "start_server", "extension_server"} & set(item.fixturenames):
            item.add_marker("database")
