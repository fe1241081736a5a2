/* A Vulkan driver that is lavapipe, except that its device is lost for as long as DEVICE_IS_LOST is set, and that it
   refuses one shader each time REFUSE_A_SHADER is set. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { VK_ERROR_DEVICE_LOST = -4, VK_ERROR_UNKNOWN = -13 };

typedef void *(*Lookup)(void *handle, const char *name);
/* Each wrapped function takes at most six arguments, all of them in integer registers. */
typedef int (*Call)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

#define WRAPPED(X) \
    X(vkQueueSubmit) X(vkGetFenceStatus) X(vkWaitForFences) X(vkWaitSemaphores) X(vkGetSemaphoreCounterValue) \
    X(vkCreateComputePipelines)

static int is_refused(const char *call) {
    return !strcmp(call, "vkCreateComputePipelines") && getenv("REFUSE_A_SHADER") && !unsetenv("REFUSE_A_SHADER");
}

#define DEFINE(name)                                                                     \
    static Call real_##name;                                                             \
    static int losing_##name(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f) { \
        if (is_refused(#name)) return VK_ERROR_UNKNOWN;                                  \
        return getenv("DEVICE_IS_LOST") ? VK_ERROR_DEVICE_LOST : real_##name(a, b, c, d, e, f); \
    }
WRAPPED(DEFINE)

static Lookup real_device_lookup;

static void *lavapipe(const char *symbol) { return dlsym(dlopen("libvulkan_lvp.so", RTLD_NOW), symbol); }

static void *device_lookup(void *device, const char *wanted) {
    void *found = real_device_lookup(device, wanted);
#define REPLACE(name)                                                        \
    if (found && (!strcmp(wanted, #name) || !strcmp(wanted, #name "KHR"))) { \
        real_##name = found;                                                 \
        return losing_##name;                                                \
    }
    WRAPPED(REPLACE)
    return strcmp(wanted, "vkGetDeviceProcAddr") ? found : device_lookup;
}

void *vk_icdGetInstanceProcAddr(void *instance, const char *wanted) {
    void *found = ((Lookup)lavapipe(__func__))(instance, wanted);
    if (!found || strcmp(wanted, "vkGetDeviceProcAddr")) return found;
    real_device_lookup = found;
    return device_lookup;
}

void *vk_icdGetPhysicalDeviceProcAddr(void *instance, const char *wanted) {
    return ((Lookup)lavapipe(__func__))(instance, wanted);
}

int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    return ((int (*)(uint32_t *))lavapipe(__func__))(version);
}
