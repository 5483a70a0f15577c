"""Reading images; the benchmarks and their downloads."""
