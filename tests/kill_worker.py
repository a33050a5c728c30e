"""A training script whose last rank sends itself SIGKILL at a chosen moment: kill_worker.py SCRIPT MOMENT FLAGS..."""

import os
import signal
import sys
import time

from reflect_r1.cli.running import loading_libraries

with loading_libraries():
    from transformers import Trainer

    from reflect_r1.cli import train
    from reflect_r1.training.tree_trainer import TreeTrainerMixin

MOMENTS = {
    "mid_step": (TreeTrainerMixin, "_sum_over_passes", 5),  # rollouts are written, and the update is not made
    "mid_save": (Trainer, "_save_rng_state", 6),  # weights and optimizer are written
}


def main(script, moment, *flags):
    if moment in MOMENTS:
        owner, name, step = MOMENTS[moment]
        original = getattr(owner, name)

        def dying(self, *args):
            if self.state.global_step == step and self.accelerator.is_last_process:
                time.sleep(1)  # any other rank runs on as far as it can
                os.kill(os.getpid(), signal.SIGKILL)
            return original(self, *args)

        setattr(owner, name, dying)
    getattr(train, script)(flags)


if __name__ == "__main__":
    main(*sys.argv[1:])
