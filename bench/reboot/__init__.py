"""A rolling reboot under a steady workload, with and without help: `python -m bench.reboot`."""
