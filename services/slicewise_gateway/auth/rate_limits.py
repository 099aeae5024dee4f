"""Keeps one tenant from taking the gateway for itself."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from slicewise_gateway.errors import Refusal

MAX_REQUESTS_PER_S = 200
"""For each tenant, at each gateway."""
MAX_BURST_REQUESTS = 1000
MAX_OPEN_REQUESTS = 256
"""For each tenant, at each gateway. Streams count."""
MAX_OPEN_LOGS = 64
"""Of those. Each is a reader of the bus."""
_ACCOUNT_GAP_S = 0.2


@dataclass(slots=True)
class _Use:
    spent: float = 0
    counted_s: float = field(default_factory=time.monotonic)
    open: int = 0
    open_logs: int = 0
    scanning: asyncio.Lock = field(default_factory=asyncio.Lock)
    changing_account: asyncio.Lock = field(default_factory=asyncio.Lock)


class Throttle:
    def __init__(self) -> None:
        self._uses: defaultdict[str, _Use] = defaultdict(_Use)

    @contextmanager
    def admitting(self, tenant: str) -> Iterator[None]:
        use, now_s = self._uses[tenant], time.monotonic()
        use.spent, use.counted_s = max(0, use.spent - (now_s - use.counted_s) * MAX_REQUESTS_PER_S), now_s
        if use.spent + 1 > MAX_BURST_REQUESTS:
            raise Refusal(
                429,
                f"tenant {tenant} has sent more than {MAX_REQUESTS_PER_S} requests a second; "
                "slow down, submit an array, or follow /v1/events/jobs in place of polling",
            )
        if use.open >= MAX_OPEN_REQUESTS:
            raise Refusal(
                429,
                f"tenant {tenant} has {MAX_OPEN_REQUESTS} requests and streams open, which is the limit; "
                "close some, and follow many jobs with one stream",
            )
        use.spent += 1
        use.open += 1
        try:
            yield
        finally:
            use.open -= 1

    @contextmanager
    def reading_logs(self, tenant: str) -> Iterator[None]:
        if (use := self._uses[tenant]).open_logs >= MAX_OPEN_LOGS:
            raise Refusal(
                429, f"tenant {tenant} is reading {MAX_OPEN_LOGS} logs, which is the limit; close some"
            )
        use.open_logs += 1
        try:
            yield
        finally:
            use.open_logs -= 1

    @asynccontextmanager
    async def changing_account(self, tenant: str) -> AsyncIterator[None]:
        """One at a time and with gaps, or a tenant could keep the lease from operators."""
        async with self._uses[tenant].changing_account:
            await asyncio.sleep(_ACCOUNT_GAP_S)
            yield

    def scanning(self, tenant: str) -> asyncio.Lock:
        """Held while the bus is searched for a request that no pool has answered."""
        return self._uses[tenant].scanning
