/* Placing buffers in the workspace. In order of birth, each takes the smallest gap among the live ones that holds it.
 */
#include "codegen/plan/planner.h"
#include "support/integer.h"

#include <string.h>

static int64_t padded_size(const atri_storage *buffer) { return round_up(buffer->shape->bytes, ATRI_ALIGNMENT); }

/* A value from before a loop must last through all of its rounds. */
static void extend_over_loops(atri_planner *p) {
    int *ends = ATRI_NEW(p->arena, int, p->actions.count + 1);
    for (int i = 0; i < p->actions.count; i++) {
        const atri_step *step = &p->actions.at[i].step;
        if (step->kind == ATRI_STEP_JUMP && step->target <= i) ends[step->target] = i;
    }
    ATRI_EACH (each, p->buffers)
        if ((*each)->loop >= 0 && ends[(*each)->loop] > (*each)->last) (*each)->last = ends[(*each)->loop];
}

/* `live` is in order of offset. Returns the end of the new buffer. */
static int64_t place(atri_planner *p, atri_buffers *live, atri_storage *buffer) {
    int kept = 0, best = -1;
    int64_t end = 0, best_gap = INT64_MAX;
    ATRI_EACH (each, *live) {
        if ((*each)->last < buffer->first) continue;
        int64_t gap = (*each)->place.offset - end;
        if (gap >= padded_size(buffer) && gap < best_gap) {
            best = kept;
            best_gap = gap;
            buffer->place.offset = end;
        }
        end = (*each)->place.offset + padded_size(*each);
        live->at[kept++] = *each;
    }
    if (best < 0) {
        best = kept;
        buffer->place.offset = end;
    }
    live->count = kept;
    ATRI_PUSH(p->arena, *live, buffer);
    memmove((void *)&live->at[best + 1], (void *)&live->at[best], (size_t)(kept - best) * sizeof(atri_storage *));
    live->at[best] = buffer;
    return buffer->place.offset + padded_size(buffer);
}

int64_t atri_allocate(atri_planner *p) {
    extend_over_loops(p);
    atri_buffers *born = ATRI_NEW(p->arena, atri_buffers, p->actions.count), live = {0};
    ATRI_EACH (each, p->buffers)
        if ((*each)->place.space == ATRI_WORKSPACE && (*each)->first >= 0)
            ATRI_PUSH(p->arena, born[(*each)->first], *each);
    int64_t size = 0;
    for (int step = 0; step < p->actions.count; step++)
        ATRI_EACH (each, born[step]) size = max64(size, place(p, &live, *each));
    return size;
}
