"""How many bytes a weight and an activation take."""

from dataclasses import dataclass

from slicewise.errors import BadInput
from slicewise.estimate.config import Config
from slicewise.estimate.run import Dtype, ModelRun
from slicewise.estimate.shape import Shape

FP32_BYTES = 4
HALF_BYTES = 2
_CONFIG_DTYPES: dict[str, Dtype] = {"": "fp32", "float32": "fp32", "bfloat16": "bf16", "float16": "fp16"}


@dataclass(frozen=True)
class Quantisation:
    name: str
    bits: float
    """For each weight, with its share of the scales and zero points."""
    experts_only: bool = False


def _grouped(name: str, bits: int, group_size: int) -> Quantisation:
    """Each group of weights has a 16-bit scale and a zero point."""
    return Quantisation(name, bits + ((16 + bits) / group_size if group_size > 0 else 0))


_QUANTISED = {
    "fp8": Quantisation("fp8", 8),
    "int8": Quantisation("int8", 8),
    "int4": _grouped("int4", 4, 128),
    # bitsandbytes keeps an fp32 scale for every 64 weights.
    "nf4": Quantisation("nf4", 4 + 32 / 64),
}
# Double quantisation makes those scales 8 bits, with an fp32 scale for every 256 of them.
_NF4_DOUBLE = Quantisation("nf4", 4 + (8 + 32 / 256) / 64)
_MXFP4 = Quantisation("mxfp4", 4 + 8 / 32, experts_only=True)


@dataclass(frozen=True)
class Precision:
    name: str
    plain_bytes: int
    """Of a weight that is not quantised, and of the hidden states between layers."""
    compute_bytes: int
    """Of what a matrix product takes and gives."""
    quantisation: Quantisation | None = None

    @property
    def autocast(self) -> bool:
        return self.compute_bytes < self.plain_bytes

    def weight_bytes(self, shape: Shape) -> float:
        """Embeddings, the output layer, norms, routers and a vision tower are never quantised."""
        if not self.quantisation:
            return shape.parameters * self.plain_bytes
        linears = shape.expert_linears if self.quantisation.experts_only else shape.linears
        quantised = sum(linear.parameters for linear in linears)
        return quantised * self.quantisation.bits / 8 + (shape.parameters - quantised) * self.plain_bytes

    def scratch_bytes(self, shape: Shape) -> int:
        """Quantised kernels unpack one matrix at a time."""
        if not self.quantisation:
            return 0
        return max(linear.inputs * linear.outputs for linear in shape.linears) * HALF_BYTES


def choose_precision(run: ModelRun, config: Config) -> Precision:
    quantisation = _QUANTISED.get(run.dtype or "") or _read_quantisation(config)
    if not quantisation:
        dtype = run.dtype or _read_dtype(config)
        size = FP32_BYTES if dtype == "fp32" else HALF_BYTES
        return Precision(dtype, size, HALF_BYTES if run.autocast and run.task != "inference" else size)
    if run.task == "train":
        raise BadInput(
            f"weights quantised to {quantisation.name} cannot be trained; "
            "use the task lora, or the unquantised model in bf16"
        )
    size = FP32_BYTES if run.dtype == "fp32" or (run.task == "lora" and run.upcast) else HALF_BYTES
    return Precision(quantisation.name, size, size, quantisation)


def _read_dtype(config: Config) -> Dtype:
    name = config.text("dtype", "torch_dtype")
    if not name and (nested := config.section("text_config")):
        name = nested.text("dtype", "torch_dtype")
    if dtype := _CONFIG_DTYPES.get(name.removeprefix("torch.")):
        return dtype
    raise BadInput(f"the config's dtype {name[:40]!r} is unknown; give a dtype, such as bf16")


def _read_quantisation(config: Config) -> Quantisation | None:
    nested = config.section("text_config") or config
    settings = config.section("quantization_config") or nested.section("quantization_config")
    if not settings:
        return None
    if settings.flag("load_in_4bit"):
        return _NF4_DOUBLE if settings.flag("bnb_4bit_use_double_quant") else _QUANTISED["nf4"]
    if settings.flag("load_in_8bit"):
        return _QUANTISED["int8"]
    match method := settings.text("quant_method").lower():
        case "gptq" | "awq":
            return _read_grouped(method, settings, "bits", default_group_size=128)
        case "fp8" | "fbgemm_fp8":
            return _QUANTISED["fp8"]
        case "mxfp4":
            return _MXFP4
        case "compressed-tensors" if schemes := _read_schemes(settings):
            return max(schemes, key=lambda scheme: scheme.bits)
    raise BadInput(
        f"there is no formula for the config's quantisation {method[:40]!r}; "
        "give the nearest dtype of fp8, int8, int4 and nf4"
    )


def _read_grouped(method: str, settings: Config, bits_key: str, *, default_group_size: int) -> Quantisation:
    bits = settings.size(bits_key)
    if bits > 16:
        raise BadInput(f"the config quantises to {bits} bits, which is over 16; give a dtype instead")
    # -1 stands for one scale for each row, which is next to nothing.
    return _grouped(
        f"{bits}-bit {method}", bits, settings.size("group_size", default=default_group_size, least=-1)
    )


def _read_schemes(settings: Config) -> list[Quantisation]:
    groups = settings.section("config_groups") or Config({})
    return [
        _read_grouped("compressed-tensors", weights, "num_bits", default_group_size=-1)
        for name in groups.values
        if (group := groups.section(name)) and (weights := group.section("weights"))
    ]
