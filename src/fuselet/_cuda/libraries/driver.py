"""The CUDA driver, cut down to what the runtime needs.

Addresses and handles are plain ints, on the host as on the device, and failures are exceptions.
A call that takes a stream only queues work on it. Calls that do more than describe the GPU need its
context to be current.
"""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from cuda.bindings import driver as cu

from fuselet._compiler.plan import Launch, Target, TensorMap
from fuselet._cuda.libraries import nvmath, toolkit
from fuselet._cuda.libraries.errors import CudaError, OutOfMemoryError
from fuselet._cuda.libraries.older import planned_target

if cu.CUDA_VERSION // 1000 != toolkit.MAJOR:  # Several calls have other signatures there.
    raise ImportError(f"it is for CUDA {cu.CUDA_VERSION // 1000}, and not for {toolkit.MAJOR}")

_THREAD_LOCAL = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
_FILLS = {1: cu.cuMemsetD8Async, 2: cu.cuMemsetD16Async, 4: cu.cuMemsetD32Async}
# Values of `CUtensorMapDataType`. Copies only move bits, but additions are of float32.
_MAP_TYPES = {1: 0, 2: 1, 4: 7, 8: 4}
_MAP_TF32 = 11
_MAP_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_L2_PROMOTION_128_BYTES = 2


def _check(returned: tuple[Any, ...]) -> Any:
    """The result of a driver call, which comes after its status."""
    status = returned[0]
    if status:
        full = status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        text = (cu.cuGetErrorString(status)[1] or b"no description").decode()
        raise (OutOfMemoryError if full else CudaError)(f"{status.name}: {text}")
    return returned[-1]


def _listed(query: Callable[..., tuple[Any, ...]], handle: Any) -> list[Any]:
    """The nodes that a query of a graph or a node gives. A first call counts them."""
    if not (count := _check(query(handle))):
        return []
    _check(returned := query(handle, count))
    return list(returned[1])


def _connect(graph: int, sources: Sequence[Any], targets: Sequence[Any]) -> None:
    for source, target in itertools.product(sources, targets):
        _check(cu.cuGraphAddDependencies(graph, [source], [target], None, 1))


def _launch_attributes(step: Launch, early: bool) -> list[Any]:
    names = cu.CUlaunchAttributeID
    attributes = []
    if step.cooperative:
        attribute = cu.CUlaunchAttribute()
        attribute.id = names.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        attribute.value.cooperative = 1
        attributes.append(attribute)
    if step.cluster > 1:
        attribute = cu.CUlaunchAttribute()
        attribute.id = names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size = attribute.value.clusterDim
        size.x, size.y, size.z = step.cluster, 1, 1
        attributes.append(attribute)
    if step.carveout is not None:
        attribute = cu.CUlaunchAttribute()
        attribute.id = names.CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
        attribute.value.sharedMemCarveout = step.carveout
        attributes.append(attribute)
    if early:
        attribute = cu.CUlaunchAttribute()
        attribute.id = names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
        attributes.append(attribute)
    return attributes


class Driver:
    """One GPU, through its primary context, which other libraries in the process share.

    The context, which costs time and memory, is not made until it is first needed.
    """

    polls = False  # Set once work may never end, since Ctrl-C cannot stop the driver's wait.

    def __init__(self, ordinal: int = 0) -> None:
        _check(cu.cuInit(0))
        self.ordinal = ordinal
        self._device = _check(cu.cuDeviceGet(ordinal))
        self.name: str = _check(cu.cuDeviceGetName(128, self._device)).split(b"\0")[0].decode()
        self.hardware = Target(
            tuple(self._limit(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR")),  # type: ignore[arg-type]
            self._limit("MULTIPROCESSOR_COUNT"),
            self._limit("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            # A copy reaches 90% of the peak, which is two transfers for each clock, given in kHz.
            0.9 * self._limit("MEMORY_CLOCK_RATE") * self._limit("GLOBAL_MEMORY_BUS_WIDTH") / 4000,
            self._limit("L2_CACHE_SIZE") // 2,
        )
        self.target = planned_target(self.hardware)
        self.maps_memory = bool(self._limit("VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED"))
        self._library = ctypes.CDLL("libcuda.so.1")
        self._streams: dict[int, Any] = {}  # Converting an int would add a tenth to a launch.
        self._pages = cu.CUmemAllocationProp()
        self._pages.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        self._locate(self._pages.location)

    @cached_property
    def _context(self) -> Any:
        return _check(cu.cuDevicePrimaryCtxRetain(self._device))

    @cached_property
    def page_bytes(self) -> int:
        smallest = cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        return int(_check(cu.cuMemGetAllocationGranularity(self._pages, smallest)))

    def _limit(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_check(cu.cuDeviceGetAttribute(attribute, self._device)))

    def _locate(self, location: Any) -> None:
        location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        location.id = self.ordinal

    def version(self) -> tuple[int, int]:
        """The newest version of CUDA that the driver supports."""
        return divmod(int(_check(cu.cuDriverGetVersion())) // 10, 100)

    def total_bytes(self) -> int:
        return int(_check(cu.cuDeviceTotalMem(self._device)))

    def bus_id(self) -> str:
        """The GPU's address on the PCI bus, by which NVML knows it."""
        text: bytes = _check(cu.cuDeviceGetPCIBusId(32, self._device))
        return text.split(b"\0")[0].decode()

    def library(self, name: str) -> Any:
        """A library that loads at first use, such as "cufft", with handles for this GPU."""
        return nvmath.load(name)

    # Contexts. Each thread has a stack of them, whose top is the current one.

    def is_current(self) -> bool:
        return bool(cu.cuCtxGetCurrent()[1] == self._context)

    def adopt(self) -> None:
        """Make this GPU the calling thread's current one permanently, if it has none."""
        if not int(_check(cu.cuCtxGetCurrent())):
            _check(cu.cuCtxSetCurrent(self._context))

    def push(self) -> None:
        _check(cu.cuCtxPushCurrent(self._context))

    def pop(self) -> None:
        _check(cu.cuCtxPopCurrent())

    # Memory. `allocate` and `map` raise OutOfMemoryError.

    def memory(self) -> tuple[int, int]:
        """The free and the total bytes."""
        returned = cu.cuMemGetInfo()
        _check(returned)
        return int(returned[1]), int(returned[2])

    def allocate(self, nbytes: int) -> int:
        return int(_check(cu.cuMemAlloc(nbytes)))

    def free(self, address: int) -> None:
        _check(cu.cuMemFree(address))

    def allocate_pinned(self, nbytes: int) -> int:
        """Host memory that the GPU copies from while the host runs on."""
        return int(_check(cu.cuMemHostAlloc(nbytes, 0)))

    def free_pinned(self, address: int) -> None:
        _check(cu.cuMemFreeHost(address))

    def reserve(self, nbytes: int) -> int:
        """A range of addresses with no memory behind it. Sizes are multiples of `page_bytes`."""
        return int(_check(cu.cuMemAddressReserve(nbytes, 0, 0, 0)))

    def map(self, address: int, nbytes: int) -> None:
        """Put memory behind part of a reserved range."""
        handle = _check(cu.cuMemCreate(nbytes, self._pages, 0))
        try:
            _check(cu.cuMemMap(address, nbytes, 0, handle, 0))
        finally:
            _check(cu.cuMemRelease(handle))  # The mapping keeps the memory alive.
        access = cu.CUmemAccessDesc()
        self._locate(access.location)
        access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        _check(cu.cuMemSetAccess(address, nbytes, [access], 1))

    def unmap(self, address: int, nbytes: int) -> None:
        """Undo exactly one call of `map`."""
        _check(cu.cuMemUnmap(address, nbytes))

    def upload(self, destination: int, host: int | bytes, nbytes: int, stream: int) -> None:
        """Pinned memory is read when the copy runs, and pageable memory before this returns."""
        _check(cu.cuMemcpyHtoDAsync(destination, host, nbytes, stream))

    def download(self, host: int, origin: int, nbytes: int, stream: int) -> None:
        _check(cu.cuMemcpyDtoHAsync(host, origin, nbytes, stream))

    def copy(self, destination: int, origin: int, nbytes: int, stream: int) -> None:
        _check(cu.cuMemcpyDtoDAsync(destination, origin, nbytes, stream))

    def swap(self, destination: int, origin: int, nbytes: int, stream: int) -> None:
        """A copy in which either side may be pinned host memory, as the addresses show."""
        _check(cu.cuMemcpyAsync(destination, origin, nbytes, stream))

    def fill(self, address: int, bits: int, width: int, count: int, stream: int) -> None:
        """Set `count` elements of 1, 2 or 4 bytes to an unsigned value."""
        _check(_FILLS[width](address, bits, count, stream))

    # Streams and events.

    def create_stream(self) -> int:
        stream = _check(cu.cuStreamCreate(int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        self._streams[int(stream)] = stream
        return int(stream)

    def synchronize(self, stream: int) -> None:
        while self.polls and cu.cuStreamQuery(stream)[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
            pass
        _check(cu.cuStreamSynchronize(stream))

    def synchronize_all(self) -> None:
        """Wait for every stream, those of other libraries included."""
        _check(cu.cuCtxSynchronize())

    def create_event(self, timed: bool = False) -> int:
        flags = 0 if timed else int(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        return int(_check(cu.cuEventCreate(flags)))

    def record(self, event: int, stream: int) -> None:
        _check(cu.cuEventRecord(event, stream))

    def wait(self, stream: int, event: int) -> None:
        """Hold back the stream's later work until the event, as last recorded, has happened."""
        _check(cu.cuStreamWaitEvent(stream, event, 0))

    def has_happened(self, event: int) -> bool:
        returned = cu.cuEventQuery(event)
        if returned[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
            return False
        _check(returned)
        return True

    def synchronize_event(self, event: int) -> None:
        _check(cu.cuEventSynchronize(event))

    def microseconds(self, start: int, end: int) -> float:
        """The time between two timed events that have happened."""
        return 1e3 * float(_check(cu.cuEventElapsedTime(start, end)))

    # Kernels.

    def load(self, cubin: bytes) -> int:
        return int(_check(cu.cuModuleLoadData(cubin)))

    def function(self, module: int, name: str) -> int:
        return int(_check(cu.cuModuleGetFunction(module, name.encode())))

    def allow_shared(self, function: int, nbytes: int) -> None:
        """Raise a kernel's limit of dynamic shared memory, which starts at 48 KiB."""
        names, most = cu.CUfunction_attribute, self.target.shared_bytes
        static = _check(cu.cuFuncGetAttribute(names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))
        if static + nbytes > most:  # The driver knows only the hardware's limit.
            raise CudaError(
                f"a kernel needs {static + nbytes:,} bytes of shared memory, and a block on "
                f"{self.target.architecture} has {most:,}"
            )
        limit = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _check(cu.cuFuncSetAttribute(function, limit, nbytes))

    def launcher(self, function: int, step: Launch, early: bool) -> Callable[[int, int], None]:
        """A function `(parameters, stream)` that launches a kernel in the shape of `step`.

        `parameters` is the host address of an array that holds the address of each argument. The
        arguments are copied during the call. `early` asks for a dependent launch.
        """
        handle = cu.CUfunction(function)
        (x, y, z), threads, shared = step.grid, step.threads, step.shared_bytes
        if not (attributes := _launch_attributes(step, early)):
            launch_kernel, streams = cu.cuLaunchKernel, self._streams

            def launch(parameters: int, stream: int) -> None:
                queue = streams.get(stream, stream)
                got = launch_kernel(handle, x, y, z, threads, 1, 1, shared, queue, parameters, 0)
                if got[0]:
                    _check(got)

            return launch

        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = x, y, z
        config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
        config.sharedMemBytes = shared
        config.attrs, config.numAttrs = attributes, len(attributes)

        def launch_with_attributes(parameters: int, stream: int) -> None:
            config.hStream = stream
            _check(cu.cuLaunchKernelEx(config, handle, parameters, 0))

        return launch_with_attributes

    def tensor_map(self, layout: TensorMap, address: int) -> bytes:
        """The 128-byte TMA descriptor of `layout` at `address`. Reads out of bounds give zero."""
        # This uses ctypes, since the bindings do not align their descriptor to 64 bytes.
        space = ctypes.create_string_buffer(128 + 64)
        start = ctypes.addressof(space) + -ctypes.addressof(space) % 64
        wide, narrow, rank = ctypes.c_uint64 * 5, ctypes.c_uint32 * 5, len(layout.sizes)
        status = self._library.cuTensorMapEncodeTiled(
            ctypes.c_void_p(start),
            _MAP_TF32 if layout.tf32 else _MAP_TYPES[layout.dtype.itemsize],
            rank,
            ctypes.c_void_p(address),
            wide(*layout.sizes),
            wide(*layout.strides),
            narrow(*layout.box),
            narrow(*[1] * rank),
            0,  # No interleaving.
            _MAP_SWIZZLES[layout.swizzle],
            _L2_PROMOTION_128_BYTES,
            0,  # Fill with zero, not NaN.
        )
        _check((cu.CUresult(status),))
        return ctypes.string_at(start, 128)

    # Graphs. A capturing stream adds its work to a graph, and so does any stream that waits for it.

    def begin_capture(self, stream: int, body: int = 0) -> None:
        """Capture into a new graph, or into the body of a conditional node."""
        if body:
            _check(cu.cuStreamBeginCaptureToGraph(stream, body, None, None, 0, _THREAD_LOCAL))
        else:
            _check(cu.cuStreamBeginCapture(stream, _THREAD_LOCAL))

    def end_capture(self, stream: int) -> int:
        return int(_check(cu.cuStreamEndCapture(stream)))

    def _capture(self, stream: int) -> tuple[Any, Sequence[Any]]:
        """The graph that a stream captures into, and the nodes that its next work will follow."""
        returned = cu.cuStreamGetCaptureInfo(stream)
        _check(returned)
        return returned[3], returned[4]

    def create_condition(self, stream: int) -> int:
        """A handle for `cudaGraphSetConditional`, in the graph that `stream` captures into."""
        graph, _ = self._capture(stream)
        return int(_check(cu.cuGraphConditionalHandleCreate(graph, self._context, 0, 0)))

    def add_conditional(self, stream: int, condition: int, branches: int | None) -> list[int]:
        """Capture a SWITCH node, or a WHILE node if `branches` is None. Returns its bodies."""
        kinds = cu.CUgraphConditionalNodeType
        parameters = cu.CUgraphNodeParams()
        parameters.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        conditional = parameters.conditional
        conditional.handle = cu.CUgraphConditionalHandle(condition)
        loops = branches is None
        conditional.type = (
            kinds.CU_GRAPH_COND_TYPE_WHILE if loops else kinds.CU_GRAPH_COND_TYPE_SWITCH
        )
        conditional.size = branches or 1
        conditional.ctx = self._context
        graph, last = self._capture(stream)
        edges = [cu.CUgraphEdgeData() for _ in last]
        node = _check(cu.cuGraphAddNode(graph, last, edges, len(last), parameters))
        replace = int(cu.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES)
        _check(cu.cuStreamUpdateCaptureDependencies(stream, [node], None, 1, replace))
        return [int(conditional.phGraph_out[branch]) for branch in range(branches or 1)]

    def clear_first(self, graph: int, start: int, nbytes: int) -> None:
        """Replace the nodes that clear parts of a range by one, which runs before all others."""
        clears = []
        for node in _listed(cu.cuGraphGetNodes, graph):
            if _check(cu.cuGraphNodeGetType(node)) == cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_MEMSET:
                fill = _check(cu.cuGraphMemsetNodeGetParams(node))
                clears += [node] * (0 <= int(fill.dst) - start < nbytes and not fill.value)
        if len(clears) < 2:
            return
        for node in clears:
            sides = cu.cuGraphNodeGetDependencies, cu.cuGraphNodeGetDependentNodes
            _connect(graph, *(_listed(side, node) for side in sides))
            _check(cu.cuGraphDestroyNode(node))
        roots, whole = _listed(cu.cuGraphGetRootNodes, graph), cu.CUDA_MEMSET_NODE_PARAMS()
        whole.dst, whole.elementSize, whole.width, whole.height = start, 4, nbytes // 4, 1
        first = _check(cu.cuGraphAddMemsetNode(graph, None, 0, whole, self._context))
        _connect(graph, [first], roots)

    def instantiate(self, graph: int) -> int:
        return int(_check(cu.cuGraphInstantiate(graph, 0)))

    def update(self, executable: int, graph: int) -> bool:
        """Give an executable the arguments of another graph. False if the two differ too much."""
        return not cu.cuGraphExecUpdate(executable, graph)[0]

    def launch_graph(self, executable: int, stream: int) -> None:
        _check(cu.cuGraphLaunch(executable, stream))

    def destroy_graph(self, graph: int) -> None:
        _check(cu.cuGraphDestroy(graph))

    def destroy_executable(self, executable: int) -> None:
        """Launches that are already queued still run."""
        _check(cu.cuGraphExecDestroy(executable))
