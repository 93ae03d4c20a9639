"""XLA's options for the engine's programs on a CPU."""

OPTIONS: dict[str, bool | int | str] = {"xla_cpu_prefer_vector_width": 512}
