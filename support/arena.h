/* Arenas, and the growable lists that live in them. */
#ifndef ATRI_ARENA_H
#define ATRI_ARENA_H

#include <stddef.h>
#include <stdint.h>

/* A zeroed arena is empty and ready. */
typedef struct atri_arena {
    struct atri_block *blocks;
    struct atri_cleanup *cleanups;
    char *next;
    size_t left;
} atri_arena;

/* Zeroed memory for `count` items, aligned for any type. Fails rather than return NULL. */
void *atri_alloc(atri_arena *arena, size_t count, size_t size);
void *atri_copy(atri_arena *arena, const void *data, size_t size);
#define ATRI_NEW(arena, type, count) ((type *)atri_alloc(arena, (size_t)(count), sizeof(type)))

/* Memory for a large tensor, which is not zeroed: see pages.h. */
void *atri_alloc_pages(atri_arena *arena, size_t bytes);

/* A zeroed struct that lives in its own arena, which is its member `arena`. Freeing that arena frees the struct. */
#define ATRI_NEW_OWNER(type) ((type *)atri_alloc_owner(sizeof(type), offsetof(type, arena)))
void *atri_alloc_owner(size_t size, size_t arena_offset);

/* Returns a slot. If it holds a resource when the arena is freed, release(resource) is called, latest slot first.
 * Take the slot before the resource, so that no failure comes between having it and owning it. */
void **atri_defer(atri_arena *arena, void (*release)(void *resource));

/* Leaves the arena empty and ready. */
void atri_arena_free(atri_arena *arena);

/* Runs body(context), and then frees `scratch`, also if the body fails. */
void atri_with_scratch(atri_arena *scratch, void (*body)(void *context), void *context);

/* A zeroed list is empty. Pushing may move its items. */
#define ATRI_LIST(type)                                                                                                \
    struct {                                                                                                           \
        type *at; /* NOLINT(bugprone-macro-parentheses): a type */                                                     \
        int count, capacity;                                                                                           \
    }
#define ATRI_PUSH(arena, list, ...)                                                                                    \
    do {                                                                                                               \
        __typeof__(*(list).at) pushed_ = (__VA_ARGS__);                                                                \
        (list).at = (__typeof__((list).at))atri_grow(arena, (void *)(list).at, (list).count, &(list).capacity,         \
                                                     sizeof(__typeof__(pushed_)));                                     \
        (list).at[(list).count++] = pushed_;                                                                           \
    } while (0)
/* Points `item` at each item of anything that has `at` and `count`. */
#define ATRI_EACH(item, list)                                                                                          \
    for (__typeof__((list).at + 0) item = (list).count ? (list).at : NULL; item; /* NOLINT: declares `item` */         \
         (item) = (item) + 1 < (list).at + (list).count ? (item) + 1 : NULL)

void *atri_grow(atri_arena *arena, void *items, int count, int *capacity, size_t size);

#endif
