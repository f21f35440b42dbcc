"""A GPU that is listed without being started. A context takes time, and memory on the card."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from fuselet._cuda.device import CudaDevice
from fuselet._cuda.profile import Observer

if TYPE_CHECKING:
    from fuselet._cuda.blas import Blas
    from fuselet._cuda.driver import Driver
    from fuselet._cuda.nvrtc import Compiler


class DormantDevice(CudaDevice):
    """It knows only what describes it. Asking for anything else starts it, once."""

    def __init__(self, driver: Driver, compiler: Compiler, blas: Blas) -> None:
        self.id, self.device_kind, self.target = driver.ordinal, driver.name, driver.target
        self.driver, self.compiler, self.blas = driver, compiler, blas
        self.started = False
        self._starting = threading.Lock()
        self._observer: Observer | None = None

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__"):  # Those are only probes for protocols.
            with self._starting:
                if not self.started:
                    super().__init__(self.driver, self.compiler, self.blas)
                    super().observe(self._observer)
                    self.started = True
        return object.__getattribute__(self, name)

    def observe(self, observer: Observer | None) -> None:
        with self._starting:
            self._observer = observer
        if self.started:
            super().observe(observer)

    def _synchronize(self) -> None:
        if self.started:
            super()._synchronize()

    def empty_cache(self) -> None:
        if self.started:
            super().empty_cache()
