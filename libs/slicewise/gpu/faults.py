"""The errors that cordon a GPU, each with its cause and its fix. Their codes are stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

ECC_RECENT = "ecc-recent"
ECC_LIFETIME = "ecc-lifetime"
REMAPPING_FAILED = "remapping-failed"
RETIREMENT_PENDING = "retirement-pending"
NEEDS_RESET = "needs-reset"
NEEDS_REBOOT = "needs-reboot"
LOST = "lost"


class _Fix(IntEnum):
    RESET = 1
    REBOOT = 2
    REPLACE = 3


_ECC = "an uncorrectable ECC error"
_FAULTS = {
    ECC_RECENT: (_ECC, _Fix.RESET),
    ECC_LIFETIME: (_ECC, _Fix.RESET),
    REMAPPING_FAILED: ("a faulty row of memory could not be remapped", _Fix.REPLACE),
    RETIREMENT_PENDING: ("faulty pages of memory wait to be retired", _Fix.RESET),
    NEEDS_RESET: ("the driver asks for a reset", _Fix.RESET),
    NEEDS_REBOOT: ("the driver asks for a reboot", _Fix.REBOOT),
    LOST: ("the GPU is lost", _Fix.REBOOT),
    # Only these Xids: with a list of harmless ones instead, a job's bug could cordon a whole pool.
    "xid-48": ("Xid 48, a double-bit ECC error", _Fix.RESET),
    "xid-62": ("Xid 62, a halt of its micro-controller", _Fix.RESET),
    "xid-64": ("Xid 64, a failure to retire or remap faulty memory", _Fix.REPLACE),
    "xid-74": ("Xid 74, an NVLink error", _Fix.RESET),
    "xid-79": ("Xid 79, it fell off the bus", _Fix.REBOOT),
    "xid-94": ("Xid 94, a contained ECC error", _Fix.RESET),
    "xid-95": ("Xid 95, an uncontained ECC error", _Fix.RESET),
    "xid-119": ("Xid 119, its firmware (GSP) timed out", _Fix.RESET),
    "xid-120": ("Xid 120, its firmware (GSP) failed", _Fix.RESET),
    "xid-140": ("Xid 140, an unrecovered ECC error", _Fix.RESET),
}


@dataclass(frozen=True)
class Health:
    xids: Sequence[int] = ()
    """Since the previous reading, fatal or not."""
    counts: dict[str, int] = field(default_factory=dict)
    """By code, with 1 for a condition that holds. What the driver does not say is left out."""


def new_faults(health: Health, known_counts: dict[str, int]) -> list[str]:
    risen = [code for code, count in health.counts.items() if count > known_counts.get(code, 0)]
    # The lifetime count outlasts resets and shows in MIG mode, but only a rise of it is a new fault.
    followed = ECC_LIFETIME in known_counts and ECC_LIFETIME in health.counts
    ignored = ECC_RECENT if followed else ECC_LIFETIME
    fatal = [code for xid in health.xids if (code := f"xid-{xid}") in _FAULTS]
    return [code for code in dict.fromkeys(fatal + risen) if code != ignored]


def explain(codes: Sequence[str], index: int) -> tuple[str, str]:
    """All the causes, and the fix for the worst."""
    causes, fixes = zip(*(_FAULTS.get(code, (code, _Fix.RESET)) for code in codes), strict=True)
    # The agent's own handle on the GPU would block a reset.
    words = {
        _Fix.RESET: f"once its jobs have ended, stop the agent and run `nvidia-smi --gpu-reset -i {index}`",
        _Fix.REBOOT: "look in `dmesg`, and reboot the node",
        _Fix.REPLACE: "have it replaced, or cleared by NVIDIA's field diagnostic",
    }
    return " and ".join(dict.fromkeys(causes)), words[max(fixes)]
