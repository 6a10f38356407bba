/* Reading and replacing files. */
#include "support/file.h"

#include "support/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

atri_bytes atri_read_file(atri_arena *arena, const char *path) {
    struct stat status;
    if (stat(path, &status) || !S_ISREG(status.st_mode)) return (atri_bytes){0};
    char *bytes = ATRI_NEW(arena, char, status.st_size);
    FILE *file = fopen(path, "rbe");
    if (!file) return (atri_bytes){0};
    size_t size = fread(bytes, 1, (size_t)status.st_size, file);
    (void)fclose(file);
    return (atri_bytes){bytes, size};
}

static _Noreturn void cannot_write(const char *path) {
    atri_fail(ATR_IO, "cannot write %s: %s", path, strerror(errno));
}

static void remove_file(void *path) { unlink(path); }

static const char *write_draft(atri_arena *arena, const char *path, atri_bytes contents) {
    struct stat old;
    if (!lstat(path, &old) && S_ISDIR(old.st_mode)) { /* the renaming would fail, after others had succeeded */
        errno = EISDIR;
        cannot_write(path);
    }
    uint64_t unique;
    if (getentropy(&unique, sizeof unique)) cannot_write(path);
    char *draft = atri_format(arena, "%s.%016" PRIx64, path, unique);
    void **leftover = atri_defer(arena, remove_file);
    FILE *file = fopen(draft, "wbxe"); /* mkstemp would ignore the umask */
    if (!file) cannot_write(path);
    *leftover = draft;
    size_t written = fwrite(contents.at, 1, contents.size, file);
    if (fclose(file) || written != contents.size) cannot_write(path);
    return draft;
}

void atri_write_files(atri_arena *arena, int count, const char *const *paths, const atri_bytes *contents) {
    const char **drafts = ATRI_NEW(arena, const char *, count);
    for (int i = 0; i < count; i++) drafts[i] = write_draft(arena, paths[i], contents[i]);
    for (int i = 0; i < count; i++)
        if (rename(drafts[i], paths[i])) cannot_write(paths[i]);
}
