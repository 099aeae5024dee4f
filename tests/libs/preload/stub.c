/* A stand-in for libcuda.so.1. It hands out addresses with nothing behind them, runs no kernels, and logs
 * what it is asked. It has a device of 100 MiB, of which the context takes 10. */
#define _GNU_SOURCE
#include <cuda.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#undef cuGetProcAddress

#define MIB (1ull << 20)
#define OK CUDA_SUCCESS
#define INVALID CUDA_ERROR_INVALID_VALUE
enum { DEVICE_MIB = 100, CONTEXT_MIB = 10, SLOTS = 1024, SLOT_BITS = 36, BRANCH = 99 };

/* Tests set and read these. */
int concurrent_managed_access = 1, captured_stream, kernel_ms, most_pending, live_events, live_streams;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    size_t bytes;
    bool managed, pooled;
} slots[SLOTS];
static char history[1 << 16];
static size_t history_length;
static __thread CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
static double ends_s[SLOTS];
static int launches, context;

struct CUevent_st {
    double done_s;
    int context;
};
/* A test's kernel is its own description. */
struct CUfunc_st {
    size_t is_cukernel, count, sizes[];
};

static CUresult note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&lock);
    if (history_length < sizeof history - 100) {
        history_length += vsprintf(history + history_length, format, arguments);
        history[history_length++] = '\n';
    }
    pthread_mutex_unlock(&lock);
    va_end(arguments);
    return OK;
}

const char *take_history(void) {
    history[history_length] = 0;
    history_length = 0;
    return history;
}

static void unlock_in_child(void) { pthread_mutex_init(&lock, NULL); }
__attribute__((constructor)) static void start(void) { pthread_atfork(NULL, NULL, unlock_in_child); }

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static int number(CUstream stream) { return (int)(uintptr_t)stream; }
static CUstream ptsz(CUstream stream) { return stream ? stream : CU_STREAM_PER_THREAD; }
static int slot(CUdeviceptr address) { return address >> SLOT_BITS; }
static bool exists(CUdeviceptr address) { return slot(address) < SLOTS && slots[slot(address)].bytes; }

static void unsafe_during_capture(void) {
    if (captured_stream && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) note("capture spoilt");
}

static size_t device_free_bytes(void) {
    size_t bytes = (DEVICE_MIB - CONTEXT_MIB) * MIB;
    for (int index = 0; index < SLOTS; index++) bytes -= slots[index].managed ? 0 : slots[index].bytes;
    return bytes;
}

/* The lowest free address is reused at once, as in a real allocator. */
static CUresult allocate(CUdeviceptr *address, size_t bytes, const char *kind) {
    if (!address || !bytes) return INVALID;
    bool managed = !strcmp(kind, "managed");
    int index = 1;
    pthread_mutex_lock(&lock);
    while (index < SLOTS && slots[index].bytes) index++;
    bool fits = index < SLOTS && bytes < 1ull << SLOT_BITS && (managed || bytes <= device_free_bytes());
    if (fits) slots[index] = (__typeof__(*slots)){bytes, managed, !strcmp(kind, "pooled")};
    pthread_mutex_unlock(&lock);
    if (!fits) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = (CUdeviceptr)index << SLOT_BITS;
    return note("%s %zu", kind, bytes / MIB);
}

static CUresult release(CUdeviceptr address) {
    pthread_mutex_lock(&lock);
    bool found = exists(address);
    if (found) slots[slot(address)].bytes = 0;
    pthread_mutex_unlock(&lock);
    return found ? note("free #%d", slot(address)) : INVALID;
}

CUresult cuInit(unsigned flags) { return OK; }
CUresult cuDriverGetVersion(int *version) { return *version = CUDA_VERSION, OK; }
CUresult cuGetExportTable(const void **table, const CUuuid *id) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuCtxGetDevice(CUdevice *device) { return *device = 0, OK; }
CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) { return *bytes = DEVICE_MIB * MIB, OK; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    if (attribute == CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)
        return *value = concurrent_managed_access, OK;
    if (attribute == CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT) return *value = 512, OK;
    return INVALID;
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
    pthread_mutex_lock(&lock);
    *free_bytes = device_free_bytes();
    pthread_mutex_unlock(&lock);
    return *total_bytes = DEVICE_MIB * MIB, OK;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) { return allocate(address, bytes, "device"); }
/* Nothing promises that cuGetProcAddress gives the exported address. */
static CUresult private_alloc(CUdeviceptr *address, size_t bytes) {
    return allocate(address, bytes, "device");
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags) {
    unsafe_during_capture();
    return flags == CU_MEM_ATTACH_GLOBAL ? allocate(address, bytes, "managed") : INVALID;
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned element) {
    if (element != 4 && element != 8 && element != 16) return INVALID;
    *pitch = (width + 511) / 512 * 512;
    return allocate(address, *pitch * height, "device");
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
    return allocate(address, bytes, "pooled");
}
CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t bytes, CUstream stream) {
    return cuMemAllocAsync(address, bytes, ptsz(stream));
}
CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool, CUstream stream) {
    return allocate(address, bytes, "pooled");
}
CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                      CUstream stream) {
    return allocate(address, bytes, "pooled");
}
CUresult cuMemFree_v2(CUdeviceptr address) { return unsafe_during_capture(), release(address); }

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    return exists(address) && slots[slot(address)].managed ? CUDA_ERROR_NOT_SUPPORTED : release(address);
}
CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
    return cuMemFreeAsync(address, ptsz(stream));
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    return exists(address) ? OK : INVALID;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
    return allocate(handle, bytes, "vmm");
}
CUresult cuMemRelease(CUmemGenericAllocationHandle handle) { return note("release #%d", slot(handle)); }
CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    return OK;
}
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) { return OK; }
/* Tests map each handle at its own value. */
CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
    return *handle = (uintptr_t)address, OK;
}

static CUresult end_context(void) {
    for (int index = 0; index < SLOTS; index++)
        if (!slots[index].pooled) slots[index].bytes = 0;
    return context++, OK;
}
CUresult cuCtxDestroy_v2(CUcontext ended) { return end_context(); }
CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) { return end_context(); }
/* As if something else still retained it. */
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) { return OK; }

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    return live_streams++, *stream = (CUstream)BRANCH, OK;
}
CUresult cuStreamDestroy_v2(CUstream stream) { return live_streams--, OK; }
CUresult cuStreamSynchronize(CUstream stream) {
    return unsafe_during_capture(), note("await %d", number(stream));
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    return note("%d waits", number(stream));
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    bool captured = captured_stream && number(stream) == captured_stream;
    return *status = captured ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE, OK;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode before = capture_mode;
    capture_mode = *mode;
    return *mode = before, OK;
}

static CUevent checked(CUevent event) {
    if (event->context != context) abort();
    return event;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    *event = calloc(1, sizeof **event);
    (*event)->context = context;
    return __sync_fetch_and_add(&live_events, 1), OK;
}

CUresult cuEventDestroy_v2(CUevent event) {
    return free(checked(event)), __sync_fetch_and_sub(&live_events, 1), OK;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    pthread_mutex_lock(&lock);
    checked(event)->done_s = ends_s[launches % SLOTS];
    pthread_mutex_unlock(&lock);
    return OK;
}

CUresult cuEventQuery(CUevent event) {
    unsafe_during_capture();
    return now_s() < checked(event)->done_s ? CUDA_ERROR_NOT_READY : OK;
}

static CUresult launch(CUstream stream) {
    pthread_mutex_lock(&lock);
    double time_s = now_s();
    ends_s[++launches % SLOTS] = time_s + kernel_ms / 1e3;
    int pending = 0;
    for (int index = 0; index < SLOTS; index++) pending += ends_s[index] > time_s;
    if (pending > most_pending) most_pending = pending;
    pthread_mutex_unlock(&lock);
    return note("launch on %d", number(stream));
}

#define SHAPE unsigned x, unsigned y, unsigned z, unsigned u, unsigned v, unsigned w, unsigned shared
#define SHAPED(stream) \
    (x == 1 && y == 2 && z == 3 && u == 4 && v == 5 && w == 6 && shared == 7 ? launch(stream) : INVALID)
CUresult cuLaunchKernel(CUfunction kernel, SHAPE, CUstream stream, void **parameters, void **extra) {
    return SHAPED(stream);
}
CUresult cuLaunchKernel_ptsz(CUfunction kernel, SHAPE, CUstream stream, void **parameters, void **extra) {
    return SHAPED(ptsz(stream));
}
CUresult cuLaunchCooperativeKernel(CUfunction kernel, SHAPE, CUstream stream, void **parameters) {
    return SHAPED(stream);
}
CUresult cuLaunchCooperativeKernel_ptsz(CUfunction kernel, SHAPE, CUstream stream, void **parameters) {
    return SHAPED(ptsz(stream));
}
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction kernel, void **parameters, void **extra) {
    return launch(config->hStream);
}
CUresult cuLaunchKernelEx_ptsz(const CUlaunchConfig *config, CUfunction kernel, void **parameters,
                               void **extra) {
    return launch(ptsz(config->hStream));
}
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) { return launch(stream); }
CUresult cuGraphLaunch_ptsz(CUgraphExec graph, CUstream stream) { return launch(ptsz(stream)); }

/* Any signature but those that the library knows: of CUDA 2, or of the future. */
static CUresult other_signature(void) { return note("other signature"); }

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags);

#ifndef CUDA_11
static CUresult parameter(CUfunction kernel, size_t index, size_t *offset, size_t *bytes) {
    return index < kernel->count ? *offset = 0, *bytes = kernel->sizes[index], OK : INVALID;
}

CUresult cuFuncGetParamInfo(CUfunction kernel, size_t index, size_t *offset, size_t *bytes) {
    return kernel->is_cukernel ? CUDA_ERROR_INVALID_HANDLE : parameter(kernel, index, offset, bytes);
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset, size_t *bytes) {
    return ((CUfunction)kernel)->is_cukernel ? parameter((CUfunction)kernel, index, offset, bytes)
                                             : CUDA_ERROR_INVALID_HANDLE;
}

static bool is_whole_and_managed(CUdeviceptr address, size_t bytes) {
    return exists(address) && slots[slot(address)].managed && slots[slot(address)].bytes == bytes;
}

CUresult cuMemPrefetchAsync_v2(CUdeviceptr address, size_t bytes, CUmemLocation to, unsigned flags,
                               CUstream stream) {
    if (!is_whole_and_managed(address, bytes) || flags) return INVALID;
    return note("%s #%d on %d", to.type == CU_MEM_LOCATION_TYPE_HOST ? "evict" : "prefetch", slot(address),
                number(stream));
}

CUresult cuMemAdvise_v2(CUdeviceptr address, size_t bytes, CUmem_advise advice, CUmemLocation location) {
    if (!is_whole_and_managed(address, bytes)) return INVALID;
    return note("%s #%d", advice == CU_MEM_ADVISE_SET_READ_MOSTLY ? "read-mostly" : "not read-mostly",
                slot(address));
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    bool found = cuGetProcAddress(name, function, version, flags) == OK;
    if (status) *status = found ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return OK;
}
#endif

#define PLAIN(name, version) {#name, version, name, NULL}
#define SECOND(name, version) {#name, version, name##_v2, NULL}
#define STREAMED(name, version) {#name, version, name, name##_ptsz}
/* Of one name, later versions come later. */
static const struct {
    const char *name;
    int version;
    void *legacy, *per_thread;
} functions[] = {
    PLAIN(cuGetProcAddress, 11030),
#ifndef CUDA_11
    SECOND(cuGetProcAddress, 12000),
#endif
    {"cuMemAlloc", 2000, other_signature, NULL},
    {"cuMemAlloc", 3020, private_alloc, NULL},
    {"cuMemAlloc", 99000, other_signature, NULL},
    PLAIN(cuInit, 2000),
    PLAIN(cuDriverGetVersion, 2020),
    PLAIN(cuGetExportTable, 3000),
    SECOND(cuMemAllocPitch, 3020),
    SECOND(cuMemFree, 3020),
    SECOND(cuMemGetInfo, 3020),
    SECOND(cuDeviceTotalMem, 3020),
    SECOND(cuCtxDestroy, 4000),
    SECOND(cuDevicePrimaryCtxReset, 11000),
    SECOND(cuDevicePrimaryCtxRelease, 11000),
    PLAIN(cuMemAllocManaged, 6000),
    PLAIN(cuMemCreate, 10020),
    PLAIN(cuMemRelease, 10020),
    PLAIN(cuMemMap, 10020),
    PLAIN(cuMemUnmap, 10020),
    PLAIN(cuMemRetainAllocationHandle, 11000),
    STREAMED(cuMemAllocAsync, 11020),
    STREAMED(cuMemAllocFromPoolAsync, 11020),
    STREAMED(cuMemFreeAsync, 11020),
    STREAMED(cuLaunchKernel, 4000),
    STREAMED(cuLaunchKernelEx, 11060),
    STREAMED(cuLaunchCooperativeKernel, 9000),
    STREAMED(cuGraphLaunch, 10000),
};

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags) {
    *function = NULL;
    for (size_t index = 0; index < sizeof functions / sizeof *functions; index++) {
        if (strcmp(name, functions[index].name) || version < functions[index].version) continue;
        bool per_thread =
            flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM && functions[index].per_thread;
        *function = per_thread ? functions[index].per_thread : functions[index].legacy;
    }
    return *function ? OK : CUDA_ERROR_NOT_FOUND;
}
