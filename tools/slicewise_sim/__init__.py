"""The simulator: the services' own cores on a virtual clock, with emulated GPUs and modelled jobs."""
