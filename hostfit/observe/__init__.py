"""What operators see: the gauges, and both ends of `status`, `explain` and `doctor`."""
