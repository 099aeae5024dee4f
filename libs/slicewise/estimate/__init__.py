"""GPU memory estimates, made before a job runs.

`estimate` is arithmetic on a Hugging Face config, and is safe on untrusted data. The modules `trace`
and `probe` run the user's code, so only clients import them.
"""

from slicewise.estimate.result import Estimate
from slicewise.estimate.run import ModelRun
from slicewise.estimate.transformer import estimate

__all__ = ["Estimate", "ModelRun", "estimate"]
