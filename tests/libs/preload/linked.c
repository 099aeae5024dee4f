/* A program that is linked to the driver. Its threads allocate, launch and free, while it forks. */
#include <assert.h>
#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1ul << 20)
enum { THREADS = 8, ROUNDS = 200, FORKS = 20 };

static void *churn(void *unused) {
    size_t kernel[] = {0, 1, sizeof(CUdeviceptr)};
    for (int round = 0; round < ROUNDS; round++) {
        CUdeviceptr address;
        CUresult result =
            round % 2 ? cuMemAlloc(&address, 45 * MIB) : cuMemAllocAsync(&address, 45 * MIB, NULL);
        if (result == CUDA_ERROR_OUT_OF_MEMORY) continue;
        assert(result == CUDA_SUCCESS);
        void *parameters[] = {&address};
        for (int twice = 0; twice < 2; twice++)
            assert(!cuLaunchKernel((CUfunction)kernel, 1, 2, 3, 4, 5, 6, 7, NULL, parameters, NULL));
        assert(!(round % 2 ? cuMemFree(address) : cuMemFreeAsync(address, NULL)));
    }
    return unused;
}

int main(void) {
    pthread_t threads[THREADS];
    for (int index = 0; index < THREADS; index++) pthread_create(&threads[index], NULL, churn, NULL);
    size_t free_bytes, total_bytes;
    for (int index = 0; index < FORKS; index++) {
        if (!fork()) _exit(cuMemGetInfo(&free_bytes, &total_bytes));
        int status;
        assert(wait(&status) > 0 && !status);
    }
    for (int index = 0; index < THREADS; index++) pthread_join(threads[index], NULL);
    assert(!cuMemGetInfo(&free_bytes, &total_bytes));
    printf("%zu of %zu MiB free\n", free_bytes / MIB, total_bytes / MIB);
}
