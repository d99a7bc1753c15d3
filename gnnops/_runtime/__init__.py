"""From a call to a launch: the array libraries, the adapters' registry, and the caches of prepared work."""
