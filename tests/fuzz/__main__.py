"""Run many trials in worker processes, so that a crash costs one trial and is reported with its seed."""

import argparse
import faulthandler
import gc
import multiprocessing
import os
import sys
import traceback
import warnings
from collections import Counter
from multiprocessing.connection import wait

_EACH = 500  # trials in one process, after which JAX's caches have grown large


def work(seeds, options, pipe):
    import conftest  # noqa: F401 (which makes XLA compile sooner)
    import random_flow
    from checker import make_backend

    from .compare import compare

    def trial(seed):
        if options.control_flow:
            return random_flow.compare(seed, make_backend(options.backend or random_flow.backend_for(seed)))
        return compare(seed, with_jax=seed % options.jax_every == 0)

    faulthandler.enable()
    gc.freeze()
    warnings.simplefilter("error")
    for seed in seeds:
        try:
            pipe.send((trial(seed), None))
        except Exception:
            pipe.send(([], traceback.format_exc(-4)))


def outcomes(seeds, options):
    """For each seed, what its trial covered and how it failed."""
    waiting, running = [list(seeds[k : k + _EACH]) for k in range(0, len(seeds), _EACH)], {}
    while waiting or running:
        while waiting and len(running) < options.jobs:
            (ours, theirs), batch = multiprocessing.Pipe(False), waiting.pop(0)
            process = multiprocessing.Process(target=work, args=(batch, options, theirs), daemon=True)
            process.start()
            theirs.close()
            running[ours] = process, batch
        for pipe in wait(running):
            process, batch = running[pipe]
            try:
                outcome = pipe.recv()
            except EOFError:
                process.join()
                del running[pipe]
                if not batch:
                    continue
                outcome, waiting = ([], f"The process died with {process.exitcode}."), [batch[1:], *waiting]
            yield batch.pop(0), *outcome


def main():
    parser = argparse.ArgumentParser(prog="fuzz", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--jax-every", type=int, default=1, help="JAX takes two thirds of a trial's time")
    parser.add_argument("--control-flow", action="store_true", help="try Python with branches and loops")
    parser.add_argument("--backend", help="with --control-flow, one of those in checker.py for all trials")
    options, counts = parser.parse_args(), Counter()
    seeds = range(options.first, options.first + options.count)
    for seed, kinds, fault in outcomes(seeds, options):
        counts.update(["trials", *kinds, *["failed"] * bool(fault)])
        if fault:
            print(f"Seed {seed} failed.\n{fault}", flush=True)
        if counts["trials"] % _EACH == 0 or counts["trials"] == options.count:
            print(", ".join(f"{n} {kind}" for kind, n in counts.most_common()), flush=True)
    sys.exit(bool(counts["failed"]))


if __name__ == "__main__":
    main()
