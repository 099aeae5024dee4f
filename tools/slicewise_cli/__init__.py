"""The `slicewise` command. Modules import what they need inside functions, so that `--help` is quick."""
