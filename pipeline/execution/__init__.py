"""Running a plan's steps: the engine, and the workers that it sends shards to."""
