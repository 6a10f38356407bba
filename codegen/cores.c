/* The model of many cores, and the search for the tasks that suit it. */
#include "codegen/cores.h"

#include "support/integer.h"

#include <math.h>
#include <string.h>

int64_t atri_round_parts(int64_t parts) {
    enum { LARGEST_UNIT = 32 };
    int64_t unit = 1;
    while (2 * unit <= min64(parts, LARGEST_UNIT)) unit *= 2;
    return (parts + unit / 2) / unit * unit;
}

bool atri_is_worth_dividing(const atri_target *target, double cycles, int64_t tasks) {
    enum { NEGLIGIBLE = 64 /* the rounds are full enough if one place in so many is idle */ };
    int64_t idle = round_up(tasks, target->cores) - tasks;
    return atri_has_many_cores(target) && cycles >= ATRI_PARALLEL_CYCLES && idle * NEGLIGIBLE > tasks;
}

bool atri_leaves_cores_idle(const atri_target *target, double cycles, int64_t count) {
    enum { TOLERATED = 4 /* one idle place in so many */ };
    return atri_is_worth_dividing(target, cycles, count) &&
           (round_up(count, target->cores) - count) * TOLERATED > round_up(count, target->cores);
}

double atri_cycles_on_cores(const atri_target *target, double cycles, double tasks) {
    return (cycles / tasks + target->rates->task) * ceil(tasks / target->cores) * target->cores;
}

double atri_barrier_cycles(const atri_target *target) { return target->rates->barrier * target->cores; }

typedef struct trial {
    int64_t tasks;
    double largest; /* the size of the largest task, as a multiple of the mean */
} trial;

/* Cuts a loop into at most `count` pieces. */
static trial cut_into(trial t, const atri_cut *cut, int64_t count) {
    *cut->size = piece_of(cut->extent, count, cut->multiple);
    int64_t pieces = ceil_div(cut->extent, *cut->size);
    return (trial){t.tasks * pieces,
                   t.largest * (double)(pieces * min64(*cut->size, cut->extent)) / (double)cut->extent};
}

/* In the last round, all cores wait for the largest task. */
static void consider(atri_cut_search *search, trial t) {
    double wait = (t.largest - 1) / (double)ceil_div(t.tasks, search->target->cores);
    double cycles = search->cycles(search->context, search->candidate) * (1 + wait);
    if (cycles >= search->least) return;
    search->least = cycles;
    memcpy(search->best, search->candidate, search->size);
}

static void try_from(atri_cut_search *search, trial t, const atri_cut *cut, const atri_cut *last) {
    enum { FEW_ROUNDS = 6, EVERY_COUNT = 8 /* beyond this, counts grow by that share */ };
    int64_t cores = search->target->cores, finest = ceil_div(cut->extent, cut->multiple), tried = 0;
    int64_t rounds = max64(ceil_div(max64(search->tasks, t.tasks), cores) + 1, FEW_ROUNDS);
    int64_t most = cut == last ? rounds : min64(finest, 2 * rounds * cores / t.tasks);
    for (int64_t i = 1; i <= most;
         i += cut == last ? 1 : max64(((int64_t)1 << (int)log2((double)i)) / EVERY_COUNT, 1)) {
        trial next = cut_into(t, cut, cut == last ? clamp64(i * cores / t.tasks, 1, finest) : i);
        if (next.tasks == tried) continue;
        tried = next.tasks;
        if (cut == last)
            consider(search, next);
        else
            try_from(search, next, cut + 1, last);
    }
}

void atri_try_cuts(atri_cut_search *search, int64_t others, int count, const atri_cut *cuts) {
    try_from(search, (trial){others, 1}, cuts, cuts + count - 1);
}

typedef struct items {
    const atri_target *target;
    double cycles;
    int64_t others, count;
} items;

static double cycles_of_items(const void *context, void *size) {
    const items *all = context;
    return atri_cycles_on_cores(all->target, all->cycles,
                                (double)(all->others * ceil_div(all->count, *(const int64_t *)size)));
}

int64_t atri_items_for_cores(const atri_target *target, double cycles, int64_t others, int64_t count, int64_t size) {
    int64_t tasks = others * ceil_div(count, size), candidate = size;
    if (!atri_is_worth_dividing(target, cycles, tasks)) return size;
    items all = {target, cycles, others, count};
    atri_cut_search search = {target,          &candidate, &size, sizeof size,
                              cycles_of_items, &all,       tasks, cycles_of_items(&all, &size)};
    atri_try_cuts(&search, others, 1, &(atri_cut){count, 1, &candidate});
    return size;
}
