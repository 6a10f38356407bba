/* Running a suite, and its files. */
#include "tests/support/harness.h"

#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TIMEOUT_SECONDS = 600 };

atri_arena test_arena;

static void free_test_arena(void) { atri_arena_free(&test_arena); }

int run_suite(const char *name, void (*add)(TCase *tests)) {
    if (chdir(SOURCE_ROOT)) return EXIT_FAILURE;
    TCase *tests = tcase_create(name);
    tcase_set_timeout(tests, TIMEOUT_SECONDS);
    tcase_add_checked_fixture(tests, NULL, free_test_arena);
    add(tests);
    Suite *suite = suite_create(name);
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    free_test_arena();
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

void cap_memory(void) {
    if (!SANITIZED) ck_assert_int_eq(setrlimit(RLIMIT_AS, &(struct rlimit){4UL << 30, 4UL << 30}), 0);
}

paths find_files(const char *pattern) {
    glob_t found;
    if (glob(pattern, 0, NULL, &found)) { /* Check cannot report from outside a test */
        (void)fprintf(stderr, "no file matches %s\n", pattern);
        exit(EXIT_FAILURE);
    }
    paths list = {0};
    for (size_t i = 0; i < found.gl_pathc; i++)
        ATRI_PUSH(&test_arena, list, atri_format(&test_arena, "%s", found.gl_pathv[i]));
    globfree(&found);
    return list;
}

char *read_file(const char *path, size_t *size) {
    struct stat status;
    ck_assert_msg(!stat(path, &status), "cannot find %s", path);
    FILE *file = fopen(path, "rb");
    ck_assert_msg(file, "cannot open %s", path);
    char *bytes = ATRI_NEW(&test_arena, char, status.st_size + 1);
    size_t count = fread(bytes, 1, (size_t)status.st_size, file);
    ck_assert_msg(!fclose(file) && count == (size_t)status.st_size, "cannot read %s", path);
    if (size) *size = count;
    return bytes;
}

void write_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    ck_assert_msg(file, "cannot create %s", path);
    size_t count = fwrite(bytes, 1, size, file);
    ck_assert_msg(!fclose(file) && count == size, "cannot write %s", path);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_tree(void *path) { nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS); }

const char *temporary_folder(void) {
    char *path = atri_format(&test_arena, "%s/atrous-test-XXXXXX", P_tmpdir);
    ck_assert_ptr_nonnull(mkdtemp(path));
    *atri_defer(&test_arena, remove_tree) = path;
    return path;
}

int occurrences(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++) count++;
    return count;
}

void assert_contains(const char *text, const char *part, const char *file, int line) {
    ck_assert_msg(text && strstr(text, part), "%s:%d: no \"%s\" in:\n%.3000s", file, line, part, text ? text : "NULL");
}
