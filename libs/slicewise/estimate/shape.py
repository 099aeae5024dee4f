"""A transformer's dimensions, in one vocabulary for every family, and its parameter count."""

from dataclasses import dataclass
from typing import NamedTuple

from slicewise.errors import BadInput
from slicewise.estimate.config import Config
from slicewise.estimate.families import Family, find_family
from slicewise.estimate.run import Target


class Linear(NamedTuple):
    """`copies` like matrices in the whole model. Without a `target`, LoRA leaves them alone."""

    target: Target | None
    inputs: int
    outputs: int
    copies: int

    @property
    def parameters(self) -> int:
        return self.inputs * self.outputs * self.copies


@dataclass(frozen=True)
class Heads:
    queries: int
    keys: int
    key_size: int
    value_size: int
    query_rank: int = 0
    latent_rank: int = 0
    """DeepSeek's latent attention projects queries, keys and values through these two bottlenecks."""
    rotary_size: int = 0

    @property
    def query_width(self) -> int:
        return self.queries * self.key_size

    @property
    def output_width(self) -> int:
        return self.queries * self.value_size

    @property
    def cache_width(self) -> int:
        """One token's keys and values in one layer."""
        return self.keys * (self.key_size + self.value_size)


@dataclass(frozen=True)
class Experts:
    layers: int = 0
    count: int = 0
    active: int = 0
    inner: int = 0
    shared_inner: int = 0
    """The width of the MLP that every token passes, beside its chosen experts."""


@dataclass(frozen=True)
class Shape:
    family: Family
    hidden: int
    inner: int
    layers: int
    vocabulary: int
    positions: int
    heads: Heads
    experts: Experts
    lm_head: bool
    tied: bool
    window: int
    """Of sliding attention, or 0."""
    stepwise_gelu: bool
    """The activation is written out in Python, so each of its steps makes a tensor."""
    dropout: bool
    attention_dropout: bool
    capped_logits: bool
    vision_parameters: int

    @property
    def attention_linears(self) -> list[Linear]:
        heads, hidden, layers = self.heads, self.hidden, self.layers
        output = Linear("o", heads.output_width, hidden, layers)
        if not heads.latent_rank:
            return [
                Linear("q", hidden, heads.query_width, layers),
                Linear("k", hidden, heads.keys * heads.key_size, layers),
                Linear("v", hidden, heads.keys * heads.value_size, layers),
                output,
            ]
        return [
            Linear(None, hidden, heads.query_rank, layers),
            Linear("q", heads.query_rank or hidden, heads.query_width, layers),
            Linear("k", hidden, heads.latent_rank + heads.rotary_size, layers),
            Linear("v", heads.latent_rank, heads.cache_width - heads.keys * heads.rotary_size, layers),
            output,
        ]

    @property
    def expert_linears(self) -> list[Linear]:
        return self._mlp(self.experts.inner, self.experts.layers * self.experts.count)

    @property
    def linears(self) -> list[Linear]:
        """The layers' large matrices: those that are quantised, and that LoRA adapts."""
        return [
            *self.attention_linears,
            *self._mlp(self.inner, self.layers - self.experts.layers),
            *self._mlp(self.experts.shared_inner, self.experts.layers),
            *self.expert_linears,
        ]

    @property
    def embedding_parameters(self) -> int:
        return self.vocabulary * self.hidden

    @property
    def parameters(self) -> int:
        """Without biases, which are about a thousandth of a small model and less of a large one."""
        embeddings = self.embedding_parameters * (2 if self.lm_head and not self.tied else 1)
        vectors = self.positions + self.layers * self.family.norms + self.experts.layers * self.experts.count
        pooler = self.hidden**2 if self.family.encoder else 0
        layers = sum(linear.parameters for linear in self.linears)
        return embeddings + vectors * self.hidden + pooler + layers + self.vision_parameters

    def _mlp(self, inner: int, copies: int) -> list[Linear]:
        up, down = Linear("mlp", self.hidden, inner, copies), Linear("mlp", inner, self.hidden, copies)
        if not up.parameters:
            return []
        return [up, up, down] if self.family.gated else [up, down]


def read_shape(whole: Config, *, lm_head: bool | None = None) -> Shape:
    nested = whole.section("text_config")
    family = find_family((nested or whole).text("model_type") or whole.text("model_type"))
    config = (nested.with_defaults(family.nested_defaults) if nested else whole).with_defaults(
        family.defaults
    )
    _refuse_cross_attention(whole, config)
    hidden = config.size("hidden_size", "n_embd", "n_embed", "dim")
    layers = config.size("num_hidden_layers", "n_layer", "n_layers")
    inner_keys = "intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", "hidden_dim"
    inner = config.size(*inner_keys, default=None if family.gated else 4 * hidden)
    sliding = config.flag("use_sliding_window", default=True)
    return Shape(
        family=family,
        hidden=hidden,
        inner=inner,
        layers=layers,
        vocabulary=config.size("vocab_size"),
        positions=config.count("max_position_embeddings", "n_positions") if family.learned_positions else 0,
        heads=_read_heads(config, hidden),
        experts=_read_experts(config, layers, inner),
        lm_head=_has_lm_head(whole, family) if lm_head is None else lm_head,
        tied=config.flag(
            "tie_word_embeddings", default=whole.flag("tie_word_embeddings", default=family.tied)
        ),
        window=config.count("sliding_window") if sliding else 0,
        stepwise_gelu=config.text("hidden_act", "activation_function") in ("gelu_new", "gelu_fast"),
        dropout=config.positive("hidden_dropout_prob", "hidden_dropout", "resid_pdrop", "dropout"),
        attention_dropout=config.positive("attention_probs_dropout_prob", "attention_dropout", "attn_pdrop"),
        capped_logits=config.positive("final_logit_softcapping"),
        vision_parameters=_count_vision_parameters(whole.section("vision_config")),
    )


def _refuse_cross_attention(whole: Config, config: Config) -> None:
    if (
        whole.flag("is_encoder_decoder")
        or config.flag("add_cross_attention")
        or whole.section("audio_config")
    ):
        raise BadInput(
            "there is no formula for a model with cross-attention or an audio encoder; "
            "measure it with `slicewise estimate --torch MODULE:FUNCTION`, or declare the job's memory"
        )


def _has_lm_head(config: Config, family: Family) -> bool:
    name = next((name for name in config.items("architectures") if isinstance(name, str)), "")
    if not name:
        return not family.encoder
    return name.endswith(("LM", "LMHeadModel", "Generation", "PreTraining"))


def _read_heads(config: Config, hidden: int) -> Heads:
    queries = config.size("num_attention_heads", "n_head", "n_heads")
    if latent_rank := config.count("kv_lora_rank"):
        rotary_size = config.size("qk_rope_head_dim")
        key_size, value_size = config.size("qk_nope_head_dim") + rotary_size, config.size("v_head_dim")
        return Heads(
            queries, queries, key_size, value_size, config.count("q_lora_rank"), latent_rank, rotary_size
        )
    one_key = config.flag("multi_query") and not config.flag("new_decoder_architecture")
    keys = 1 if one_key else config.size("num_kv_heads", "num_key_value_heads", default=queries)
    size = config.size("head_dim", default=hidden // queries)
    if keys > queries or not size:
        raise BadInput(
            f"the config has {queries} attention heads, {keys} key-value heads and a hidden size of "
            f"{hidden}, which no model can; give the model's config.json unchanged"
        )
    return Heads(queries, keys, size, size)


def _read_experts(config: Config, layers: int, dense_inner: int) -> Experts:
    count = config.count("num_local_experts", "num_experts", "n_routed_experts")
    if not count:
        return Experts()
    inner = config.size("moe_intermediate_size", default=dense_inner)
    dense_layers = config.count("first_k_dense_replace") + len(config.items("mlp_only_layers"))
    return Experts(
        layers=max(0, layers // config.size("decoder_sparse_step", default=1) - dense_layers),
        count=count,
        active=min(count, config.size("num_experts_per_tok", "experts_per_token")),
        inner=inner,
        shared_inner=config.count("shared_expert_intermediate_size")
        + config.count("n_shared_experts") * inner,
    )


def _count_vision_parameters(config: Config | None) -> int:
    """The layers of a vision transformer. Its patch embedding and projector are small beside them."""
    if not config:
        return 0
    hidden = config.size("embed_dim", "hidden_size")
    inner = config.size("intermediate_size", default=4 * hidden)
    gated = config.text("hidden_act") == "silu" or config.text("model_type") == "pixtral"
    return config.size("num_hidden_layers", "depth") * hidden * (4 * hidden + (3 if gated else 2) * inner)
