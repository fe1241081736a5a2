"""Finds Vulkan devices, asks what they can do, and opens them."""

from __future__ import annotations

from typing import Any

from shoal.backends.vulkan import statistics
from shoal.backends.vulkan.instance import VULKAN_1_2, VULKAN_1_3, c_strings, label_functions, shared_instance
from shoal.backends.vulkan.native import (
    INSTALL_HINT,
    chain,
    create,
    extension_names,
    ffi,
    lib,
    listed,
    struct,
    text,
)
from shoal.backends.vulkan.tile_shapes import tile_shapes
from shoal.backends.workarounds.detection import (
    MAX_BUFFERS,
    STEADY_SUBGROUP_VENDORS,
    WIDEST_SUBGROUP,
    graphics_traits,
    quiet_vulkan_layers,
    shader_arithmetic,
    vendor_name,
    vulkan_quirks,
    wants_build_logs,
)
from shoal.dsl.diagnostics import DeviceError
from shoal.dsl.target import FEATURES, Limits, Target

_MAX_PUSH_BYTES = 256

_REQUIRED = ("bufferDeviceAddress", "shaderInt64", "scalarBlockLayout")
# What Shoal reports, and the Vulkan features that each needs.
_OPTIONAL = {
    "f64": ("shaderFloat64",),
    "f16": ("shaderFloat16",),
    "narrow_storage": ("storageBuffer8BitAccess", "storageBuffer16BitAccess", "shaderInt8", "shaderInt16"),
    "atomic_i64": ("shaderBufferInt64Atomics",),
    "shared_atomic_i64": ("shaderSharedInt64Atomics",),
    "atomic_f32_add": ("shaderBufferFloat32Atomics", "shaderBufferFloat32AtomicAdd"),
    "shared_atomic_f32_add": ("shaderSharedFloat32Atomics", "shaderSharedFloat32AtomicAdd"),
    "atomic_order": ("vulkanMemoryModel", "vulkanMemoryModelDeviceScope"),
    "int8_dot": ("shaderIntegerDotProduct",),
}
_WANTED = frozenset(_REQUIRED).union(
    *_OPTIONAL.values(),
    ("subgroupSizeControl", "computeFullSubgroups", "shaderSubgroupExtendedTypes", "subgroupBroadcastDynamicId"),
    ("storagePushConstant8", "storagePushConstant16", "cooperativeMatrix", "pipelineExecutableInfo"),
)
_SIZE_CONTROL = "VK_EXT_subgroup_size_control"
_INTEGER_DOT = "VK_KHR_shader_integer_dot_product"
_EXPORT = "VK_KHR_external_memory_fd"
_CORE_IN_1_3 = {_SIZE_CONTROL, _INTEGER_DOT, "VK_KHR_maintenance4"}
_FEATURE_STRUCTS = {
    _SIZE_CONTROL: "SubgroupSizeControlFeatures",
    _INTEGER_DOT: "ShaderIntegerDotProductFeatures",
    statistics.EXTENSION: "PipelineExecutablePropertiesFeaturesKHR",
    "VK_EXT_shader_atomic_float": "ShaderAtomicFloatFeaturesEXT",
    "VK_KHR_cooperative_matrix": "CooperativeMatrixFeaturesKHR",
}
_SUBGROUP_OPERATIONS = sum(
    getattr(lib, f"VK_SUBGROUP_FEATURE_{name}_BIT")
    for name in ("BASIC", "VOTE", "BALLOT", "SHUFFLE", "SHUFFLE_RELATIVE", "ARITHMETIC")
)


def best_family(families: Any, computing: list[int], vendor: str) -> int:
    """NVIDIA gives a queue that can also draw less shared memory, so fewer groups run at once."""
    if vendor == "nvidia":
        for index in computing:
            if not families[index].queueFlags & lib.VK_QUEUE_GRAPHICS_BIT and families[index].timestampValidBits:
                return index
    return computing[0]


def physical_devices() -> list[VulkanPhysicalDevice]:
    """Each device once, whether or not Shoal can use it."""
    try:
        with quiet_vulkan_layers():
            handles = listed(lib.vkEnumeratePhysicalDevices, "VkPhysicalDevice", shared_instance()[0])
    except (DeviceError, MemoryError) as error:
        raise DeviceError(f"{error}. {INSTALL_HINT}") from None
    distinct: dict[object, VulkanPhysicalDevice] = {}
    for device in map(VulkanPhysicalDevice, handles):
        if device.identity not in distinct or distinct[device.identity].lacks:
            distinct[device.identity] = device
    return list(distinct.values())


class VulkanPhysicalDevice:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._properties = properties = ffi.new("VkPhysicalDeviceProperties *")
        lib.vkGetPhysicalDeviceProperties(handle, properties)
        self.name = text(properties.deviceName)
        self.kind = "software" if properties.deviceType == lib.VK_PHYSICAL_DEVICE_TYPE_CPU else "gpu"
        self.discrete: bool = properties.deviceType == lib.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
        self.vendor = vendor_name(properties.vendorID, self.name)  # Mesa's driver for Apple's GPUs gives Mesa's id
        self.max_allocations: int = properties.limits.maxMemoryAllocationCount
        self.identity: object = handle
        self.lacks = ["Vulkan 1.2"]
        if properties.apiVersion < VULKAN_1_2:
            return
        self._listed_extensions = extension_names(lib.vkEnumerateDeviceExtensionProperties, handle)
        if not wants_build_logs():
            self._listed_extensions.discard(statistics.EXTENSION)
        self._extensions = self._listed_extensions | (_CORE_IN_1_3 if properties.apiVersion >= VULKAN_1_3 else set())
        self._query_features()
        self.logs_builds = "pipelineExecutableInfo" in self._features
        self._core = self._query("Vulkan11Properties")
        driver = self._query("Vulkan12Properties")
        self.driver = f"{text(driver.driverName)} {text(driver.driverInfo)}"
        self.uuid = bytes(self._core.deviceUUID)
        if any(self.uuid):
            self.identity = (self.name, self.uuid)
        self.lacks = [name for name in _REQUIRED if name not in self._features]
        families = listed(lib.vkGetPhysicalDeviceQueueFamilyProperties, "VkQueueFamilyProperties", handle)
        computing = [index for index, family in enumerate(families) if family.queueFlags & lib.VK_QUEUE_COMPUTE_BIT]
        if not computing:
            self.lacks.append("a compute queue")
            return
        self.queue_family = best_family(families, computing, self.vendor)
        self.timestamp_bits: int = families[self.queue_family].timestampValidBits
        self.timestamp_period: float = properties.limits.timestampPeriod
        self.memory = ffi.new("VkPhysicalDeviceMemoryProperties *")
        lib.vkGetPhysicalDeviceMemoryProperties(handle, self.memory)
        self._choose_subgroups()

    def _query(self, name: str) -> Any:
        found = struct(f"PhysicalDevice{name}")
        lib.vkGetPhysicalDeviceProperties2(self._handle, struct("PhysicalDeviceProperties2", pNext=found))
        return found

    def _query_features(self) -> None:
        """Leaves set only the features to enable: others, such as robust access, would cost speed."""
        names = ["Features2", "Vulkan11Features", "Vulkan12Features"]
        names += [name for extension, name in _FEATURE_STRUCTS.items() if extension in self._extensions]
        self._feature_chain = head, *rest = [struct(f"PhysicalDevice{name}") for name in names]
        lib.vkGetPhysicalDeviceFeatures2(self._handle, chain(head, *rest))
        self._features: set[str] = set()
        for flags in (head.features, *rest):
            for name in set(dir(flags)) - {"sType", "pNext"}:
                if name in _WANTED and getattr(flags, name):
                    self._features.add(name)
                else:
                    setattr(flags, name, 0)

    def _choose_subgroups(self) -> None:
        self.subgroup_size = 1  # Shoal's
        self.hardware_subgroup_size = 0  # that a pipeline gets, or 0 if its compiler chooses
        self.pins_subgroups = False
        self.fills_subgroups = "computeFullSubgroups" in self._features
        self._max_subgroups = 0
        core, compute = self._core, lib.VK_SHADER_STAGE_COMPUTE_BIT
        if not core.subgroupSupportedStages & compute or ~core.subgroupSupportedOperations & _SUBGROUP_OPERATIONS:
            return
        if _SIZE_CONTROL not in self._extensions:
            if self.vendor in STEADY_SUBGROUP_VENDORS:
                self.subgroup_size = min(core.subgroupSize, WIDEST_SUBGROUP)
            return
        sizes = self._query("SubgroupSizeControlProperties")
        least, most = sizes.minSubgroupSize, sizes.maxSubgroupSize
        can_pin = "subgroupSizeControl" in self._features and sizes.requiredSubgroupSizeStages & compute
        if least == most:
            self.hardware_subgroup_size = least
        elif self.fills_subgroups and can_pin:
            self.hardware_subgroup_size = max(least, min(core.subgroupSize, WIDEST_SUBGROUP))
            self.pins_subgroups = True
            self._max_subgroups = sizes.maxComputeWorkgroupSubgroups
        # MoltenVK can pin no width, and lists narrow ones that Apple's GPUs don't use for compute.
        narrowest = core.subgroupSize if self.vendor in STEADY_SUBGROUP_VENDORS else least
        self.subgroup_size = min(self.hardware_subgroup_size or narrowest, WIDEST_SUBGROUP)

    def _subgroup_traits(self) -> set[str]:
        if self.subgroup_size == 1:
            return set()
        if self.hardware_subgroup_size == self.subgroup_size:
            return {"subgroups"}
        is_wider = self._core.subgroupSize > self.subgroup_size or self.vendor not in STEADY_SUBGROUP_VENDORS
        return {"subgroups", "unpinned_subgroups"} | ({"wider_subgroups"} if is_wider else set())

    def _compute_units(self) -> int:
        if "VK_NV_shader_sm_builtins" in self._extensions:
            return int(self._query("ShaderSMBuiltinsPropertiesNV").shaderSMCount)
        if "VK_AMD_shader_core_properties2" in self._extensions:
            return int(self._query("ShaderCoreProperties2AMD").activeComputeUnitCount)
        return 0

    def _limits(self, heap_bytes: int) -> Limits:
        limits = self._properties.limits
        array_bytes = min(self._core.maxMemoryAllocationSize, heap_bytes)
        if "VK_KHR_maintenance4" in self._extensions:
            array_bytes = min(array_bytes, self._query("Maintenance4Properties").maxBufferSize)
        group_size = min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0])
        if self.pins_subgroups:
            group_size = min(group_size, self._max_subgroups * self.hardware_subgroup_size)
        x, y, z = (min(count, 2**31 - 1) for count in limits.maxComputeWorkGroupCount)
        return Limits(array_bytes & -16, MAX_BUFFERS, group_size, limits.maxComputeSharedMemorySize, (x, y, z))

    def target(self, heap_bytes: int) -> Target:
        vendor = self.vendor
        names = {name for name, needs in _OPTIONAL.items() if self._features.issuperset(needs)}
        names |= {"i64", "loose_uniformity", "component_stores"}
        names |= self._subgroup_traits()
        names |= shader_arithmetic(self.kind, vendor) | graphics_traits(self.kind, vendor)
        if {"f16", "exact_half_conversions"} <= names:  # Vulkan leaves rounding and denormals to the vendor in both
            names.add("half_arithmetic")
        names |= vulkan_quirks(self.name, self.driver)
        whole_width = 1 if "wider_subgroups" in names else self.subgroup_size  # a tile takes all the hardware's lanes
        if shapes := tile_shapes(shared_instance()[0], self._handle, self._features, whole_width):
            names.add("matrix")
        return Target(
            language="glsl",
            kind=self.kind,
            vendor=vendor,
            features=FEATURES & names,
            traits=frozenset(names - FEATURES),
            limits=self._limits(heap_bytes),
            subgroup_size=self.subgroup_size,
            compute_units=self._compute_units(),
            inline_param_bytes=min(self._properties.limits.maxPushConstantsSize, _MAX_PUSH_BYTES),
            tile_shapes=shapes,
            is_integrated=self.kind == "gpu" and not self.discrete,
        )

    def may_share_with_cuda(self) -> bool:
        return self.vendor == "nvidia" and _EXPORT in self._listed_extensions

    def open(self) -> Any:
        """A new `VkDevice` with one queue."""
        names = c_strings(self._listed_extensions & {*_FEATURE_STRUCTS, _EXPORT, "VK_KHR_portability_subset"})
        pointers, priority = ffi.new("char *[]", names), ffi.new("float *", 1.0)
        queue = struct(
            "DeviceQueueCreateInfo", queueFamilyIndex=self.queue_family, queueCount=1, pQueuePriorities=priority
        )
        return create(
            "Device",
            self._handle,
            pNext=self._feature_chain[0],
            queueCreateInfoCount=1,
            pQueueCreateInfos=queue,
            enabledExtensionCount=len(names),
            ppEnabledExtensionNames=pointers,
        )

    def label_functions(self) -> tuple[Any, Any] | None:
        return label_functions(self._handle, self._extensions, self._properties.apiVersion)
