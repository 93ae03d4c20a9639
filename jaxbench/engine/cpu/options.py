"""XLA's options for the engine's programs on a CPU."""

OPTIONS: dict[str, bool | int | str] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
}
"""Each core has a call of its own, so a schedule that reuses memory beats one that spreads out."""

QUICK: dict[str, bool | int | str] = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_backend_optimization_level": 1,
    "xla_cpu_parallel_codegen_split_count": 2,
}
"""These nearly halve the time to compile, for code that runs about a fifth slower."""
