from pathlib import Path

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
"""Public data and tools that are not part of the repository. Tests that need them skip without them."""
