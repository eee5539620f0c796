// A static C program, whose count comes from single-stepping. Its path does not depend on
// addresses or time, and musl, unlike glibc, chooses no routines by CPU or alignment at start.
// compiler: musl-gcc
// build: -O2 -static
// rounds: 60
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef ROUNDS
#define ROUNDS 7
#endif

static int values[ROUNDS];
static _Alignas(64) char text[64], copy[64];

static int compare(const void *left, const void *right) {
    return *(const int *)left - *(const int *)right;
}

int main(void) {
    for (int i = 0; i < ROUNDS; i++) values[i] = rand() % 1000;
    qsort(values, ROUNDS, sizeof *values, compare);
    snprintf(text, sizeof text, "%d to %d, %.3f", values[0], values[ROUNDS - 1], values[1] / 7.0);
    memcpy(copy, text, strlen(text));
    return puts(copy) < 0;
}
