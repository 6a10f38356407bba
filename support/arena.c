/* Arenas: bump allocation from blocks that are freed together. */
#include "support/arena.h"

#include "support/error.h"
#include "support/pages.h"

#include <limits.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#if defined(__SANITIZE_ADDRESS__) || defined(ATRI_BLOCK_PER_ALLOCATION)
enum { BLOCK_BYTES = 0 }; /* so that a sanitizer sees every allocation's ends */
#else
enum { BLOCK_BYTES = 32 << 10 };
#endif

struct atri_block {
    struct atri_block *next;
    max_align_t data[];
};

struct atri_cleanup {
    struct atri_cleanup *next;
    void (*release)(void *);
    void *resource;
};

static char *new_block(atri_arena *arena, size_t bytes) {
    struct atri_block *block = calloc(1, sizeof *block + bytes);
    if (!block) atri_fail(ATR_OUT_OF_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
    block->next = arena->blocks;
    arena->blocks = block;
    return (char *)block->data;
}

void *atri_alloc(atri_arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2)
        atri_fail(ATR_OUT_OF_MEMORY, "out of memory: cannot allocate %zu items of %zu bytes", count, size);
    if ((ptrdiff_t)bytes >= BLOCK_BYTES / 4) return new_block(arena, bytes);
    bytes = (bytes / alignof(max_align_t) + (bytes % alignof(max_align_t) || !bytes)) * alignof(max_align_t);
    if (bytes > arena->left) {
        arena->next = new_block(arena, BLOCK_BYTES);
        arena->left = BLOCK_BYTES;
    }
    arena->next += bytes;
    arena->left -= bytes;
    return arena->next - bytes;
}

void *atri_copy(atri_arena *arena, const void *data, size_t size) {
    void *copy = atri_alloc(arena, size, 1);
    return size ? memcpy(copy, data, size) : copy;
}

void *atri_alloc_pages(atri_arena *arena, size_t bytes) {
    void **block = atri_defer(arena, free);
    *block = atri_allocate_pages(bytes);
    if (!*block) atri_fail(ATR_OUT_OF_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
    return *block;
}

void *atri_alloc_owner(size_t size, size_t arena_offset) {
    atri_arena arena = {0};
    char *owner = atri_alloc(&arena, 1, size);
    memcpy(owner + arena_offset, &arena, sizeof arena);
    return owner;
}

void **atri_defer(atri_arena *arena, void (*release)(void *resource)) {
    struct atri_cleanup *cleanup = ATRI_NEW(arena, struct atri_cleanup, 1);
    *cleanup = (struct atri_cleanup){arena->cleanups, release, NULL};
    arena->cleanups = cleanup;
    return &cleanup->resource;
}

void atri_arena_free(atri_arena *arena) {
    atri_arena dying = *arena; /* the arena itself may live in one of its blocks */
    *arena = (atri_arena){0};
    for (struct atri_cleanup *cleanup = dying.cleanups; cleanup; cleanup = cleanup->next)
        if (cleanup->resource) cleanup->release(cleanup->resource);
    while (dying.blocks) {
        struct atri_block *block = dying.blocks;
        dying.blocks = block->next;
        free(block);
    }
}

void atri_with_scratch(atri_arena *scratch, void (*body)(void *context), void *context) {
    atr_error error;
    atr_status status = atri_try(body, context, &error);
    atri_arena_free(scratch);
    if (status) atri_fail(status, "%s", error.message);
}

void *atri_grow(atri_arena *arena, void *items, int count, int *capacity, size_t size) {
    if (count < *capacity) return items;
    if (count > INT_MAX / 2) atri_fail(ATR_OUT_OF_MEMORY, "out of memory: a list has %d items", count);
    int wanted = count ? 2 * count : 4;
    void *larger = atri_alloc(arena, (size_t)wanted, size);
    *capacity = wanted;
    return count ? memcpy(larger, items, (size_t)count * size) : larger;
}
