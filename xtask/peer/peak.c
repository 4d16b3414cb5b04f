// Prints one core's peak FLOP/s: independent fused multiply-adds that never leave the registers.
#include <stdio.h>
#include <time.h>

#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif

typedef float vector __attribute__((vector_size(BYTES)));
enum { SUMS = 12, ROUNDS = 500000000 };

int main(int count, char **_) {
    // Taken from an argument, so that the compiler cannot work the sums out.
    vector factor = (vector){0} + 0.5f / count, sums[SUMS];
    for (int i = 0; i < SUMS; i++) sums[i] = factor * (float)i;

    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long round = 0; round < ROUNDS; round++)
        for (int i = 0; i < SUMS; i++) sums[i] = sums[i] * factor + factor;
    for (int i = 1; i < SUMS; i++) sums[0] += sums[i];
    volatile vector kept = sums[0];
    clock_gettime(CLOCK_MONOTONIC, &end);

    double seconds = end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9;
    printf("%f\n", 2.0 * (BYTES / sizeof(float)) * SUMS * ROUNDS / seconds);
}
