/* Concatenations that are written part by part, and not by one loop that chooses among the parts. */
#ifndef ATRI_CONCATENATE_H
#define ATRI_CONCATENATE_H

#include "ir/uses.h"

/* Maps each concatenation that should grow in place to the longest one that starts with it. */
atri_map atri_find_growing(atri_arena *arena, const atri_uses *uses);
/* What replaces a concatenation, or NULL. `longest` is from that map, and may be NULL. `kept` starts empty, and
 * remembers what became of those that do not grow. */
atr_value atri_schedule_concatenation(atr_value node, atr_value longest, atri_map *kept);

#endif
