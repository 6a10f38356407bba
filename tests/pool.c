/* The thread pool alone: which thread does what, sleeping and waking, and signals. */
#include "tests/support/harness.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

static const int thread_counts[] = {2, 3, 8, 9, MANY_THREADS};

static void count_call(void *counts, int index) { ((int *)counts)[index]++; }

static void assert_each_index_once(atr_pool *pool, int count) {
    int counts[3 * MANY_THREADS] = {0};
    atr_pool_for(pool, count, count_call, counts);
    for (int i = 0; i < ATRI_LENGTH(counts); i++)
        if (counts[i] != (i < count)) ck_abort_msg("index %d of %d was done %d times", i, count, counts[i]);
}

/* The pauses catch the workers spinning, falling asleep and asleep. */
START_TEST(each_index_is_done_once) {
    atr_pool *pool = new_pool(thread_counts[_i]);
    uint64_t state = 1;
    for (int round = 0; round < 2000; round++) {
        assert_each_index_once(pool, (int)random_between(&state, 0, 3 * thread_counts[_i]));
        if (round % 4 == 0) usleep((unsigned)random_between(&state, 0, 200));
    }
}
END_TEST

typedef struct meeting {
    int count;
    atomic_int arrived;
    pthread_t threads[MANY_THREADS];
} meeting;

/* It ends only if each index has a thread of its own. The caller leaves first, and must sleep until the last does. */
static void meet(void *argument, int index) {
    meeting *m = argument;
    m->arrived++;
    while (m->arrived < m->count) sched_yield();
    if (index == m->count - 1) usleep(2000);
    m->threads[index] = pthread_self();
}

START_TEST(sleepers_wake_and_keep_their_indices) {
    atr_pool *pool = new_pool(thread_counts[_i]);
    meeting first = {thread_counts[_i]};
    atr_pool_for(pool, first.count, meet, &first);
    ck_assert(pthread_equal(first.threads[0], pthread_self()));
    for (int count = 2; count <= first.count; count += 1 + count / 2) {
        usleep(5000);
        meeting later = {count};
        atr_pool_for(pool, count, meet, &later);
        for (int i = 0; i < count; i++) ck_assert(pthread_equal(later.threads[i], first.threads[i]));
    }
}
END_TEST

/* ---- Signals ---- */

static atomic_int handled;
static atomic_bool released;

static void count_signal(int signal) {
    (void)signal;
    handled++;
}

static void stall(int signal) {
    count_signal(signal);
    while (!released) sched_yield(); /* NOLINT(bugprone-signal-handler,cert-sig30-c): a bare system call */
}

static void handle(int signal, void (*handler)(int)) {
    ck_assert(!sigaction(signal, &(struct sigaction){.sa_handler = handler}, NULL));
}

/* Every other worker is held in a handler, as if it had no CPU. */
START_TEST(a_loop_does_not_wait_for_a_stalled_worker) {
    atr_pool *pool = new_pool(MANY_THREADS);
    meeting all = {MANY_THREADS};
    atr_pool_for(pool, all.count, meet, &all);
    handle(SIGPROF, stall);
    for (int i = 1; i < all.count; i += 2) ck_assert(!pthread_kill(all.threads[i], SIGPROF));
    while (handled < all.count / 2) sched_yield();
    for (int round = 0; round < 20; round++) assert_each_index_once(pool, all.count);
    released = true;
}
END_TEST

static void note_mask(void *argument, int index) {
    static meeting both = {2};
    meet(&both, index);
    if (index) pthread_sigmask(SIG_BLOCK, NULL, argument);
}

START_TEST(workers_block_only_the_signals_that_are_not_their_own) {
    static const int own[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT, SIGPROF};
    static const int others[] = {SIGINT, SIGTERM, SIGCHLD, SIGALRM, SIGUSR1};
    sigset_t workers, callers;
    atr_pool_for(new_pool(2), 2, note_mask, &workers);
    pthread_sigmask(SIG_BLOCK, NULL, &callers);
    for (int i = 0; i < ATRI_LENGTH(own); i++) ck_assert(!sigismember(&workers, own[i]));
    for (int i = 0; i < ATRI_LENGTH(others); i++)
        ck_assert(sigismember(&workers, others[i]) && !sigismember(&callers, others[i]));
}
END_TEST

static int empty_file;

static void grow_file(int signal) {
    if (!ftruncate(empty_file, 1)) count_signal(signal);
}

static void touch(void *byte, int index) {
    static meeting both = {2};
    meet(&both, index);
    if (index) *(volatile char *)byte = 1;
}

START_TEST(the_applications_handler_sees_a_workers_fault) {
    empty_file = memfd_create("empty", 0);
    char *past_the_end = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, empty_file, 0);
    ck_assert(past_the_end != MAP_FAILED);
    handle(SIGBUS, grow_file);
    atr_pool_for(new_pool(2), 2, touch, past_the_end);
    ck_assert(handled == 1 && *past_the_end == 1);
}
END_TEST

START_TEST(the_default_honours_the_affinity_mask) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ck_assert(!sched_setaffinity(0, sizeof one, &one));
    ck_assert_int_eq(atr_pool_threads(new_pool(0)), 1);
    ck_assert_ptr_null(atr_pool_new(-1));
}
END_TEST

typedef struct visit {
    cpu_set_t all, callers, found;
    atomic_bool is_done;
    int cpu;
} visit;

/* The worker says where it is, and then goes to the caller's CPU. */
static void visit_the_caller(void *argument, int index) {
    visit *v = argument;
    while (!index && !v->is_done) sched_yield();
    if (!index) return;
    v->cpu = sched_getcpu();
    sched_getaffinity(0, sizeof v->found, &v->found);
    sched_setaffinity(0, sizeof v->callers, &v->callers);
    sched_setaffinity(0, sizeof v->all, &v->all);
    v->is_done = true;
}

START_TEST(a_worker_leaves_the_callers_cpu_and_keeps_its_mask) {
    visit v = {0};
    ck_assert(!sched_getaffinity(0, sizeof v.all, &v.all));
    atr_pool *pool = new_pool(2);
    int cpu = sched_getcpu(), apart = 0;
    CPU_SET(cpu, &v.callers);
    ck_assert(!sched_setaffinity(0, sizeof v.callers, &v.callers));
    for (int round = 0; round < 10; round++) {
        usleep(11000);
        v.is_done = false;
        atr_pool_for(pool, 2, visit_the_caller, &v);
        ck_assert(CPU_EQUAL(&v.found, &v.all));
        apart += round && v.cpu != cpu;
    }
    ck_assert(apart || CPU_COUNT(&v.all) == 1);
}
END_TEST

static void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, each_index_is_done_once, 0, ATRI_LENGTH(thread_counts));
    tcase_add_loop_test(tests, sleepers_wake_and_keep_their_indices, 0, ATRI_LENGTH(thread_counts));
    tcase_add_test(tests, a_loop_does_not_wait_for_a_stalled_worker);
    tcase_add_test(tests, workers_block_only_the_signals_that_are_not_their_own);
    tcase_add_test(tests, the_applications_handler_sees_a_workers_fault);
    tcase_add_test(tests, a_worker_leaves_the_callers_cpu_and_keeps_its_mask);
    tcase_add_test(tests, the_default_honours_the_affinity_mask);
}

int main(void) { return run_suite("pool", add_tests); }
