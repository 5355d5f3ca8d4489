#!/usr/bin/env python3
"""Random chains of ragged views, under random orders, budgets, ranks and resumes."""

from lib import ragged_chains, support, tap


@support.test_on_devices("random ragged, padded and packed fields are NumPy's")
def _(device):
    framework = "numpy" if device == "cpu" else "torch"
    ragged_chains.check_chains(ragged_chains.CHAINS, device=device, framework=framework)


tap.done()
