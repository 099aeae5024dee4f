"""The peak memory of a transformer, from its config alone."""

from collections.abc import Iterator

from slicewise.errors import BadInput
from slicewise.estimate.config import Config
from slicewise.estimate.inference import inference_peaks
from slicewise.estimate.layer import Layer
from slicewise.estimate.precision import choose_precision
from slicewise.estimate.result import Estimate, with_overhead
from slicewise.estimate.run import ModelRun
from slicewise.estimate.shape import read_shape
from slicewise.estimate.training import training_peaks
from slicewise.units import MAX_MEMORY_MIB


def estimate(run: ModelRun) -> Estimate:
    """Pure arithmetic, in a time that the config's numbers do not change. Raises only `BadInput`."""
    config = Config(run.config)
    shape = read_shape(config, lm_head=run.head == "lm" if run.head else None)
    layer = Layer(run, shape, choose_precision(run, config))
    peaks = inference_peaks(layer) if run.task == "inference" else training_peaks(layer)
    found = with_overhead(max(peaks, key=lambda parts: sum(parts.values())), _notes(layer))
    if found.peak_mib > MAX_MEMORY_MIB:
        raise BadInput(
            f"the run needs {found.peak_mib / 2**20:.3g} TiB, over the limit of {MAX_MEMORY_MIB >> 20} TiB; "
            "check the batch and the sequence, which are those of one GPU"
        )
    return found


def _notes(layer: Layer) -> Iterator[str]:
    run, shape = layer.run, layer.shape
    millions = shape.parameters / 1e6
    yield f"{millions:,.0f} million parameters in {layer.precision.name}, with {layer.attention} attention."
    if shape.family.encoder and shape.lm_head and not run.head:
        yield "The config's class predicts masked tokens. To classify or embed, set head to none."
    if run.task == "lora" and layer.precision.quantisation and run.upcast:
        yield "Embeddings and activations are taken as fp32, as PEFT prepares them. If not, turn upcast off."
    if shape.vision_parameters:
        yield "Of the vision tower, only the weights are counted. Count image tokens in the sequence."
    if 0 < shape.positions < run.sequence:
        yield f"The model has only {shape.positions:,} positions, so it cannot take a sequence this long."
