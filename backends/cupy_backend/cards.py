"""The target: what the scheduler knows of a GPU."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from tosa_core.plugin import BackendError

# Names an older architecture to plan for, such as sm_80. For cupy-emulated it names the card.
PLAN_VARIABLE = "TOSA_CORE_CUDA_PLAN"
DEFAULT_ARCH = "sm_90"
AMPERE, HOPPER = 80, 90
A100_MULTIPROCESSORS, H100_MULTIPROCESSORS = 108, 132
# The shared memory that one block may have, by capability. Other cards since sm_80 have the least.
SHARED_KIB, LEAST_SHARED_KIB, SHARED_KIB_BEFORE_AMPERE = {80: 163, 87: 163, 90: 227, 100: 227, 103: 227}, 99, 48


class Card(NamedTuple):
    capability: int  # 90 for sm_90
    multiprocessors: int
    plan: int  # the capability whose instructions kernels use

    @staticmethod
    def named(arch: str | None = None) -> Card:
        """A typical card of an architecture: an H100 or an A100."""
        capability = _capability(arch or os.environ.get(PLAN_VARIABLE) or DEFAULT_ARCH)
        return Card(capability, H100_MULTIPROCESSORS if capability >= HOPPER else A100_MULTIPROCESSORS, capability)

    @staticmethod
    def found(capability: int, multiprocessors: int) -> Card:
        """The card that is installed, planned for as an older one if the environment says so."""
        wanted = os.environ.get(PLAN_VARIABLE)
        plan = min(capability, _capability(wanted)) if wanted else capability
        return Card(capability, multiprocessors, plan if plan == capability else min(plan, HOPPER - 1))

    @property
    def has_mma(self) -> bool:
        return self.plan >= AMPERE

    @property
    def has_wgmma(self) -> bool:
        return self.plan == HOPPER

    @property
    def shared_bytes(self) -> int:
        return (SHARED_KIB.get(self.capability, LEAST_SHARED_KIB) if self.has_mma else SHARED_KIB_BEFORE_AMPERE) << 10

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}{'a' * self.has_wgmma}"


def _capability(arch: str) -> int:
    if match := re.fullmatch(r"sm_([0-9]{2,3})a?", arch):
        return int(match[1])
    raise BackendError(f"{arch!r} is not a CUDA architecture, such as sm_80 or sm_90")
