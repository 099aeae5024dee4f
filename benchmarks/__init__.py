"""Each module measures one thing and prints Markdown. `docs/benchmarks.md` holds the figures."""
