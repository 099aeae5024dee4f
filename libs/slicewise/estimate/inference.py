"""Memory at each moment when inference can peak, in bytes by part."""

from slicewise.estimate.layer import Layer
from slicewise.estimate.precision import FP32_BYTES

# Choosing a token holds its scores, and sorted, summed and filtered copies of them.
SAMPLING_TENSORS = 4


def inference_peaks(layer: Layer) -> list[dict[str, float]]:
    run, shape = layer.run, layer.shape
    if shape.lm_head and not shape.family.encoder:
        return [_reading_prompt(layer), _generating_last_token(layer)]
    logits = shape.vocabulary * layer.precision.compute_bytes if shape.lm_head else 0
    return [
        _reading_prompt(layer),
        _weights(layer) | {"activations": run.tokens * 2 * layer.state_bytes, "logits": run.tokens * logits},
    ]


def _reading_prompt(layer: Layer) -> dict[str, float]:
    length = layer.run.prompt or layer.run.sequence
    activations = layer.run.batch * length * layer.working_bytes(length)
    return _weights(layer) | {
        "kv_cache": _cache_bytes(layer, length),
        "activations": activations + layer.precision.scratch_bytes(layer.shape),
    }


def _generating_last_token(layer: Layer) -> dict[str, float]:
    run, shape = layer.run, layer.shape
    cache = _cache_bytes(layer, run.sequence)
    # Appending copies a layer's cache, and all kernels but flash may repeat it for each query head.
    copies = 1 if layer.attention == "flash" else shape.heads.queries / shape.heads.keys
    return _weights(layer) | {
        "kv_cache": cache,
        "activations": copies * cache / shape.layers + layer.precision.scratch_bytes(shape),
        "logits": run.batch * shape.vocabulary * SAMPLING_TENSORS * FP32_BYTES,
    }


def _weights(layer: Layer) -> dict[str, float]:
    return {"weights": layer.precision.weight_bytes(layer.shape)}


def _cache_bytes(layer: Layer, length: int) -> int:
    """A sliding window saves nothing at the peak: the whole prompt is cached before it is cut."""
    if layer.shape.family.encoder:
        return 0
    per_token = layer.shape.layers * layer.shape.heads.cache_width * layer.precision.compute_bytes
    return layer.run.batch * length * per_token
