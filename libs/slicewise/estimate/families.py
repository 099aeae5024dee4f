"""What each architecture's code does that its config does not say. The defaults describe Llama."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, Literal

from slicewise.errors import BadInput


@dataclass(frozen=True)
class Family:
    encoder: bool = False
    gated: bool = True
    """The MLP has three matrices, not two."""
    fused_gate: bool = False
    """Its first two are one, so their outputs are freed together."""
    norm: Literal["rms", "rms-fp32", "layer"] = "rms"
    """`layer` is one kernel. The others take several steps, and `rms-fp32` takes even the last in fp32."""
    norms: int = 2
    """In each layer."""
    qk_norm: bool = False
    learned_positions: bool = False
    tied: bool = False
    """Unless the config says otherwise, the output layer shares the embedding's weights."""
    sdpa: bool = True
    fp32_softmax: bool = True
    """In eager attention and in the loss, whatever the weights' dtype."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """For settings that published configs leave out."""
    nested_defaults: Mapping[str, int] = field(default_factory=dict)
    """A text_config may leave out even its main sizes, where they equal Transformers' defaults."""


def _sizes(hidden: int, inner: int, layers: int, heads: int, vocabulary: int, **more: int) -> dict[str, int]:
    return more | {
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "vocab_size": vocabulary,
    }


_LLAMA = Family()
_QWEN3 = Family(qk_norm=True, defaults={"head_dim": 128})
_OLMO2 = Family(norm="rms-fp32", qk_norm=True)
_COHERE = Family(norm="rms-fp32", norms=1, tied=True)
_GEMMA = Family(norm="rms-fp32", tied=True, defaults={"head_dim": 256})
_GPT = Family(gated=False, norm="layer")
_OPT = replace(_GPT, learned_positions=True, tied=True)
_GPT2 = replace(_OPT, defaults={"activation_function": "gelu_new", "resid_pdrop": 0.1, "attn_pdrop": 0.1})
_BERT = replace(_OPT, encoder=True, fp32_softmax=False, defaults={"dropout": 0.1, "attention_dropout": 0.1})

FAMILIES = {
    # Dense decoders.
    "llama": Family(nested_defaults=_sizes(4096, 11008, 32, 32, 32000)),
    "mistral": Family(nested_defaults=_sizes(4096, 14336, 32, 32, 32000, num_key_value_heads=8)),
    "ministral": _LLAMA,
    "ministral3": _LLAMA,
    "qwen2": Family(nested_defaults=_sizes(4096, 22016, 32, 32, 151936)),
    "qwen3": _QWEN3,
    "gemma": replace(_GEMMA, nested_defaults=_sizes(3072, 24576, 28, 16, 256000)),
    "gemma2": replace(
        _GEMMA, norms=4, sdpa=False, nested_defaults=_sizes(2304, 9216, 26, 8, 256000, num_key_value_heads=4)
    ),
    "gemma3_text": replace(
        _GEMMA,
        norms=4,
        qk_norm=True,
        nested_defaults=_sizes(2304, 9216, 26, 8, 262208, num_key_value_heads=4),
    ),
    "phi": replace(_GPT, norms=1),
    "phi3": Family(fused_gate=True),
    "granite": _LLAMA,
    "glm4": Family(fused_gate=True, norms=4, defaults={"head_dim": 128}),
    "olmo": _LLAMA,
    "olmo2": _OLMO2,
    "olmo3": _OLMO2,
    "cohere": _COHERE,
    "cohere2": _COHERE,
    "smollm3": Family(tied=True),
    "stablelm": Family(norm="layer"),
    "starcoder2": replace(_GPT, tied=True),
    "gpt2": _GPT2,
    "gpt_bigcode": replace(_OPT, defaults={"multi_query": True}),
    "gpt_neox": _GPT,
    "gptj": replace(_GPT, norms=1, sdpa=False),
    "opt": _OPT,
    "bloom": replace(_GPT, tied=True, sdpa=False, defaults={"hidden_act": "gelu_fast"}),
    "falcon": replace(_GPT, tied=True, defaults={"multi_query": True}),
    # Mixtures of experts.
    "mixtral": _LLAMA,
    "qwen2_moe": _LLAMA,
    "qwen3_moe": Family(qk_norm=True),
    "olmoe": Family(qk_norm=True),
    "phimoe": Family(norm="layer"),
    "granitemoe": _LLAMA,
    "glm4_moe": _LLAMA,
    "gpt_oss": Family(norm="rms-fp32", sdpa=False),
    "deepseek_v2": _LLAMA,
    "deepseek_v3": _LLAMA,
    # Encoders.
    "bert": _BERT,
    "roberta": _BERT,
    "xlm-roberta": _BERT,
    "camembert": _BERT,
    "distilbert": _BERT,
    "mpnet": replace(_BERT, sdpa=False),
    "modernbert": Family(encoder=True, fused_gate=True, norm="layer", tied=True),
}
# Qwen's vision models give their language model a name of its own.
_ALIASES = {
    "qwen2_vl": "qwen2",
    "qwen2_vl_text": "qwen2",
    "qwen2_5_vl": "qwen2",
    "qwen2_5_vl_text": "qwen2",
    "qwen3_vl_text": "qwen3",
    "qwen3_vl_moe_text": "qwen3_moe",
}


def find_family(model_type: str) -> Family:
    if not model_type:
        raise BadInput("the config has no model_type; give the config.json from the model's repository")
    if family := FAMILIES.get(_ALIASES.get(model_type, model_type)):
        return family
    nearest = get_close_matches(model_type[:40].lower(), FAMILIES, n=3)
    raise BadInput(
        f"there is no formula for the architecture {model_type[:40]!r}"
        + (f" (the nearest names are {', '.join(nearest)})" if nearest else "")
        + "; measure it with `slicewise estimate --torch MODULE:FUNCTION` or "
        "`slicewise estimate --probe -- COMMAND`, or declare the job's memory"
    )
