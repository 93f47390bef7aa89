"""Benchmarks. `python -m bench --help` lists the sections; docs/performance.md has the method."""
