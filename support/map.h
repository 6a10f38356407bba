/* Hash maps in an arena. A zeroed map is empty. One map takes one kind of key. */
#ifndef ATRI_MAP_H
#define ATRI_MAP_H

#include "support/arena.h"

typedef struct atri_map {
    struct atri_entry *entries;
    size_t count, capacity;
} atri_map;

uint64_t atri_hash(uint64_t seed, const void *data, size_t size);

/* Keyed by address. A missing key gives NULL. */
void *atri_map_get(const atri_map *map, const void *key);
void atri_map_put(atri_arena *arena, atri_map *map, const void *key, const void *value);

/* Keyed by contents. The map does not copy a key. */
void *atri_table_get(const atri_map *map, const void *key, size_t size);
void atri_table_put(atri_arena *arena, atri_map *map, const void *key, size_t size, const void *value);

#endif
