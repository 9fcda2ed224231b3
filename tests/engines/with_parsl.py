import os
import sys

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.executors.errors import BadStateException
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


def executor(label, **options):
    provider = SlurmProvider(launcher=SrunLauncher(), max_blocks=1, **options)
    return HighThroughputExecutor(
        label=label, address="127.0.0.1", max_workers_per_node=1, provider=provider
    )


if __name__ == "__main__":
    executors = [executor("good"), executor("bad", worker_init="exit 3")]
    with parsl.load(parsl.Config(executors=executors, strategy_period=1)):
        if "hang" in sys.argv:
            parsl.python_app(os.system, executors=["good"])("touch started; sleep 1000").result()
        print("good:", parsl.python_app(pow, executors=["good"])(2, 5).result())
        try:
            parsl.python_app(pow, executors=["bad"])(2, 5).result()
        except BadStateException:
            print("bad: failed")
