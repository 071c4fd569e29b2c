"""The worker: the long-running process behind `tsindex serve` and `tsindex refresh --every`."""
