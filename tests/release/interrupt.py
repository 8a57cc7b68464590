"""`interrupt.py KIND N ARGUMENTS...` is `fedmast ARGUMENTS...`, sent SIGTERM after the Nth round or epoch.

KIND is `run` or `pretraining`. It reaches into the engine of version 0.1.0, and runs under no other.
"""

import signal
import sys
from importlib import import_module
from itertools import count

if __name__ == "__main__":
    kind, last_step = sys.argv[1:3]
    del sys.argv[1:3]
    if kind == "run":
        keeper = import_module("orchestrator.engine.server").Server
    else:
        keeper = import_module("orchestrator.engine.pretraining").Pretrainer
    step = keeper.step
    steps = count(1)

    def step_and_signal(*arguments):
        reply = step(*arguments)
        if next(steps) == int(last_step):
            signal.raise_signal(signal.SIGTERM)
        return reply

    keeper.step = step_and_signal
    import_module("orchestrator.cli").main()
