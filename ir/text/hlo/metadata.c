/* Reads an instruction's metadata, and the tables of stack frames that it refers to. */
#include "ir/text/hlo/hlo.h"

static const char *const headings[ATRI_HLO_TABLES + 1] = {"FileNames", "FunctionNames", "FileLocations", "StackFrames"};
enum { FILES, FUNCTIONS, LOCATIONS, FRAMES };

void atri_hlo_read_tables(atri_hlo *r) {
    atri_scanner *s = r->s;
    while (atri_span_in(atri_peek_word(s), "FileNames FunctionNames FileLocations StackFrames")) {
        int table = atri_scan_choice(s, headings);
        while (atri_is_digit(*s->at)) {
            atri_scan_int(s);
            ATRI_PUSH(s->scratch, r->tables[table], s->at);
            atri_hlo_skip_value(s);
        }
    }
}

/* From a {key=value ...}, moves to the key's value. What it does not understand there, it passes over. */
static bool find_key(atri_scanner *s, const char *group, const char *key) {
    if (!group || *group != '{') return false;
    for (atri_seek(s, group + 1); *s->at && *s->at != '}'; atri_skip_token(s))
        if (atri_accept_word(s, key) && atri_accept(s, "=")) return true;
    return false;
}

static int64_t number_in(atri_scanner s, const char *group, const char *key) {
    return find_key(&s, group, key) && atri_is_digit(*s.at) ? atri_scan_int(&s) : 0;
}

static const char *string_in(atri_scanner s, const char *group, const char *key) {
    return find_key(&s, group, key) && *s.at == '"' ? atri_unescape(&s, atri_scan_string(&s), 8) : NULL;
}

/* Rows are numbered from 1. */
static const char *row(const atri_hlo *r, int table, int64_t number) {
    return number >= 1 && number <= r->tables[table].count ? r->tables[table].at[number - 1] : NULL;
}

const atri_origin *atri_hlo_origin(const atri_hlo *r, const char *metadata) {
    atri_scanner s = *r->s;
    atri_frame best = {string_in(s, metadata, "source_file"), number_in(s, metadata, "source_line")};
    /* The first frame has no parent, so it shows what this version of XLA adds to a parent's number. */
    int64_t bias = number_in(s, row(r, FRAMES, 1), "parent_frame_id");
    int64_t frame = number_in(s, metadata, "stack_frame_id");
    for (int depth = 0; depth < ATRI_MAX_NESTING && row(r, FRAMES, frame) && !atri_is_users(best); depth++) {
        const char *location = row(r, LOCATIONS, number_in(s, row(r, FRAMES, frame), "file_location_id"));
        const char *file = row(r, FILES, number_in(s, location, "file_name_id"));
        frame = number_in(s, row(r, FRAMES, frame), "parent_frame_id") - bias;
        if (!file || *file != '"') continue;
        atri_seek(&s, file);
        file = atri_unescape(&s, atri_scan_string(&s), 8);
        best = atri_better_frame(best, (atri_frame){file, number_in(s, location, "line")});
    }
    return atri_make_origin(s.graph, string_in(s, metadata, "op_name"), best.file, best.line);
}
