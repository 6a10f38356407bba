/* Compiling kernels in batches, on several threads. */
#include "codegen/llvm/module.h"
#include "support/integer.h"

#include <stdatomic.h>

/* A module costs a millisecond to start and link, and cannot be cancelled once it is begun. */
enum { LARGEST_BATCH = 8 };

typedef struct batch {
    int first, end;
    atri_bytes object;
} batch;

typedef struct compiler {
    struct work *work;
    atri_arena lasting, module; /* for its machine and objects, and for the batch at hand */
    atr_error error;
} compiler;

typedef struct work {
    const atri_schedule *schedule;
    const atri_target *target;
    LLVMCodeGenFileType type;
    ATRI_LIST(batch) batches;
    atomic_int next, kernels_done;
    compiler *compilers;
} work;

static void compile_batches(void *context) {
    compiler *c = context;
    work *w = c->work;
    LLVMTargetMachineRef machine = NULL;
    for (int i; (i = atomic_fetch_add(&w->next, 1)) < w->batches.count;) {
        batch *b = &w->batches.at[i];
        bool on_callers_thread = c == w->compilers;
        if (on_callers_thread) atri_poll(w->schedule->watch, w->kernels_done, w->schedule->kernels.count);
        if (!machine) machine = atri_new_machine(&c->lasting, w->target);
        atri_module module = atri_emit_module(&c->module, w->target, machine, w->schedule, b->first, b->end);
        atri_bytes object = atri_generate(&module, w->type);
        b->object = (atri_bytes){atri_copy(&c->lasting, object.at, object.size), object.size};
        w->kernels_done += b->end - b->first;
        atri_arena_free(&c->module);
    }
}

static void run_compiler(void *argument, int index) {
    work *w = argument;
    compiler *c = &w->compilers[index];
    if (atri_try(compile_batches, c, &c->error)) atomic_store(&w->next, w->batches.count);
    atri_arena_free(&c->module);
}

static void free_arena(void *arena) { atri_arena_free(arena); }

atri_code atri_compile_batches(atri_arena *arena, const atri_schedule *schedule, const atri_target *target,
                               atr_pool *pool, LLVMCodeGenFileType type) {
    work w = {.schedule = schedule, .target = target, .type = type};
    int threads = atr_pool_threads(pool);
    /* The JIT's batches shrink towards the end, so that threads finish together. Those of assembly do not, since an
     * object file that is made from them must not depend on the number of threads. */
    int share = type == LLVMObjectFile && threads > 1 ? 3 * threads : 1;
    for (int first = 0, end, count = schedule->kernels.count; first < count; first = end) {
        end = first + (int)clamp64((count - first) / share, 1, LARGEST_BATCH);
        ATRI_PUSH(arena, w.batches, (batch){first, end});
    }
    threads = (int)min64(threads, w.batches.count);
    w.compilers = ATRI_NEW(arena, compiler, threads);
    for (int i = 0; i < threads; i++) {
        w.compilers[i].work = &w;
        *atri_defer(arena, free_arena) = &w.compilers[i].lasting;
    }
    atr_pool_for(pool, threads, run_compiler, &w);
    for (int i = 0; i < threads; i++)
        if (w.compilers[i].error.status) atri_rethrow(&w.compilers[i].error);

    atri_code code = {.plan = schedule->plan};
    ATRI_EACH (b, w.batches) ATRI_PUSH(arena, code.objects, b->object);
    return code;
}

atri_code atri_compile_kernels(atri_arena *arena, const atri_schedule *schedule, const atri_target *target,
                               atr_pool *pool) {
    return atri_compile_batches(arena, schedule, target, pool, LLVMObjectFile);
}
