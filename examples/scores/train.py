#!/usr/bin/env python3
"""train.py RATE SEED: stands for a training run. It prints its score last, unless it diverges."""

import random
import sys


def main(rate: float, seed: int) -> None:
    weight = random.Random(seed).uniform(1, 2)
    for step in range(20):
        weight -= rate * 3 * weight
        print(f"step {step}: loss {weight**2:.3g}")
        if abs(weight) > 100:
            sys.exit(f"the loss has diverged at step {step}")
    print(-(weight**2))


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]))
