/* Open addressing with linear probing. */
#include "support/map.h"

#include <stdbool.h>
#include <string.h>

#define BY_ADDRESS SIZE_MAX

struct atri_entry {
    uint64_t hash; /* 0 marks a free entry */
    const void *key, *value;
    size_t size;
};

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    return hash ^ (hash >> 29);
}

uint64_t atri_hash(uint64_t seed, const void *data, size_t size) {
    const char *bytes = data;
    uint64_t hash = mix(seed, size), word = 0;
    for (; size >= sizeof word; size -= sizeof word, bytes += sizeof word) {
        memcpy(&word, bytes, sizeof word);
        hash = mix(hash, word);
    }
    word = 0;
    if (size) memcpy(&word, bytes, size);
    return mix(mix(hash, word), 0);
}

static struct atri_entry entry_for(const void *key, size_t size, const void *value) {
    uint64_t hash = size == BY_ADDRESS ? mix(mix(0, (uintptr_t)key), 0) : atri_hash(0, key, size);
    return (struct atri_entry){hash | (uint64_t)1 << 63, key, value, size};
}

static bool same_key(const struct atri_entry *a, const struct atri_entry *b) {
    if (a->hash != b->hash || a->size != b->size) return false;
    return a->key == b->key || (a->size != BY_ADDRESS && (!a->size || !memcmp(a->key, b->key, a->size)));
}

static struct atri_entry *probe(const atri_map *map, const struct atri_entry *wanted) {
    for (size_t i = wanted->hash;; i++) {
        struct atri_entry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->hash || same_key(entry, wanted)) return entry;
    }
}

void *atri_table_get(const atri_map *map, const void *key, size_t size) {
    struct atri_entry wanted = entry_for(key, size, NULL);
    return map->count ? (void *)probe(map, &wanted)->value : NULL;
}

void atri_table_put(atri_arena *arena, atri_map *map, const void *key, size_t size, const void *value) {
    if (4 * map->count >= 3 * map->capacity) {
        atri_map larger = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 8};
        larger.entries = ATRI_NEW(arena, struct atri_entry, larger.capacity);
        for (size_t i = 0; i < map->capacity; i++)
            if (map->entries[i].hash) *probe(&larger, &map->entries[i]) = map->entries[i];
        *map = larger;
    }
    struct atri_entry wanted = entry_for(key, size, value), *entry = probe(map, &wanted);
    map->count += !entry->hash;
    *entry = wanted;
}

void *atri_map_get(const atri_map *map, const void *key) { return atri_table_get(map, key, BY_ADDRESS); }

void atri_map_put(atri_arena *arena, atri_map *map, const void *key, const void *value) {
    atri_table_put(arena, map, key, BY_ADDRESS, value);
}
