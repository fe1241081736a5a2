"""From `@kernel` to a launch: specialisations, their guards, the generated launcher and the autotuner."""
